"""Keeps a verified snapshot current. Start at `follower`.

On one side it has the network (`poller`, `link`), and on the other the cache (`keeper`, `archive`).
"""
