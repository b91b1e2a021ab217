"""Fakes for tests, and conformance suites for the parts that users can replace."""
