import pytest

from pinfold.testing.scene import Scene
from tests.gateway.stage import Registry
from tests.support.mcp_servers import McpServer, definition


@pytest.fixture(scope="module")
def upstream():
    with McpServer([definition("read"), definition("write")]) as server:
        yield server.url


@pytest.fixture
def scene(upstream):
    return Scene(upstream)


@pytest.fixture
def registry(scene, tmp_path):
    return Registry(scene, tmp_path / "cache")
