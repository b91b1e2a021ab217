"""What is approved, in the forms that other people's clients read."""

from pinfold_registry.web.catalogue import agents, servers
from pinfold_registry.web.catalogue.endpoints import catalogue_handler, with_public_twins

ENDPOINTS = with_public_twins(
    servers.list_servers,
    servers.list_server_versions,
    servers.get_server,
    agents.get_agent_card,
    agents.get_publisher_keys,
)
HANDLER = catalogue_handler(ENDPOINTS)
