"""Answers a pin's questions from one snapshot, with no I/O. Start at `catalog`."""
