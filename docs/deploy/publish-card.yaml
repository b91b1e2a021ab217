# For an agent's repository, as .github/workflows/publish-card.yaml. A tag such as v1.4.0 signs
# card.json as that version and submits it. Somebody else still has to approve it.
name: Publish the agent card

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  id-token: write

jobs:
  publish:
    runs-on: ubuntu-latest
    environment: pinfold # holds the signing key, and is what oidc.yaml trusts
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - name: Install Pinfold
        env:
          PACKAGE: ${{ vars.PINFOLD_PACKAGE }} # the URL of its wheel, or git+https://...@TAG
        run: pip install "$PACKAGE"
      - name: Sign
        shell: bash
        env:
          PINFOLD_SIGNING_KEY: ${{ secrets.PINFOLD_SIGNING_KEY }}
        run: pinfold sign card.json --set-version "${GITHUB_REF_NAME#v}" --out signed.json
      - name: Publish
        shell: bash
        env:
          PINFOLD_URL: ${{ vars.PINFOLD_URL }}
        run: |
          PINFOLD_TOKEN=$(
            curl --fail --silent --show-error "$ACTIONS_ID_TOKEN_REQUEST_URL&audience=pinfold" \
              --header "Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" |
              python -c 'import json, sys; print(json.load(sys.stdin)["value"])'
          )
          export PINFOLD_TOKEN
          pinfold publish signed.json
