"""Requests to other people's servers. Nothing here uses the database, so gateways may."""
