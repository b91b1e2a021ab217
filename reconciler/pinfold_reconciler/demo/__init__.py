"""`pinfold demo`, and the example agent and MCP server that it calls."""
