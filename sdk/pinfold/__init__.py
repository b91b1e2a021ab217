"""Resolve approved agents and tools from signed, pinned snapshots."""
