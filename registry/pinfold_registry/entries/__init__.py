"""Agents, routes and peers, from submission to revocation."""
