"""Who may do what: tenants and their policy, tokens, publisher keys and gateways."""
