"""What the gateway decides, with no I/O and no clock.

Start at `decision`. It rests on `rules` (who may call which route), and on `mcp` and `a2a` (what
each protocol passes).
"""
