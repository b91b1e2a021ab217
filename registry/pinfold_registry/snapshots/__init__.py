"""What clients follow: roots, signed heads and the history of the views."""
