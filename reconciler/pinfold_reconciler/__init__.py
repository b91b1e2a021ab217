"""The outbox relay, scheduled jobs, the gateways, and the embedded composition."""
