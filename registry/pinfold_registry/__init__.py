"""The registry: lifecycle, policy, storage, signing, the REST API and the console."""
