"""Gateways: they follow the snapshots, serve the routes, and report what they hold."""
