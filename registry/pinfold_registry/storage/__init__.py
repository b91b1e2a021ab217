"""The database, and the one transaction through which everything is written."""
