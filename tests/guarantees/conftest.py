import pytest

from tests.support.agents import Agent
from tests.support.mcp_servers import McpServer


@pytest.fixture(scope="module")
def upstream():
    with McpServer() as server:
        yield server


@pytest.fixture(scope="module")
def agent():
    with Agent() as running:
        yield running
