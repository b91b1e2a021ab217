import pytest

from tests.support.embedded import EmbeddedRegistry


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def registry(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    url = f"sqlite:///{folder / 'pinfold.db'}"
    if request.param == "postgresql":
        postgres = request.getfixturevalue("postgres")
        url = postgres.url(postgres.create_database())
    with EmbeddedRegistry(url, folder) as running:
        yield running


@pytest.fixture
def tenant(registry):
    return registry.new_tenant()


@pytest.fixture
def own_registry(database_url, tmp_path):
    """For a test that changes what every tenant shares."""
    with EmbeddedRegistry(database_url, tmp_path) as running:
        yield running
