# The registry's PINFOLD_OIDC_FILE: it lets publish-card.yaml sign in with no stored token.
providers:
  - issuer: https://token.actions.githubusercontent.com
    audience: pinfold
    grants:
      - claims: {repository: example/trip-planner, environment: pinfold}
        tenant: prod
        role: publisher
        names: [trip-*]
