"""Fixtures for every test, and the isolation of tests from the user's own settings."""

import os
import resource
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import programs

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure():
    for name in list(os.environ):
        if name.startswith("PINFOLD_") and not name.startswith("PINFOLD_TEST_"):
            del os.environ[name]
    # A proxy of the user's must not carry the tests' loopback traffic.
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost,::1"
    # Each claimed port holds a descriptor, and some systems start with only 256.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Covers fixtures that outlive a test, and tests of the platform's default folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("platform-cache")))
        patch.setenv("PINFOLD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _cache_of_its_own(tmp_path_factory, monkeypatch, request):
    folder = tmp_path_factory.getbasetemp() / "caches" / str(id(request.node))
    monkeypatch.setenv("PINFOLD_CACHE_DIR", str(folder))


@pytest.fixture(scope="session")
def test_data():
    """Other people's cards, tool lists and schemas, which this repository does not carry."""
    folder = os.environ.get("PINFOLD_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        programs.missing("third-party test data", "set PINFOLD_TEST_DATA to its folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def postgres():
    """Shared by many tests. One that kills or freezes a server starts its own."""
    from tests.support.servers import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    name = postgres.create_database()
    yield postgres.url(name)
    postgres.drop_database(name)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'pinfold.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def nats():
    """The test's own server, which it may kill, freeze or wipe."""
    from tests.support.servers import Nats

    with Nats() as server:
        yield server


@pytest.fixture
def nats_url(nats):
    return nats.url


@pytest.fixture(scope="session")
def redis_url():
    from tests.support.servers import Redis

    with Redis() as server:
        yield server.url


@pytest.fixture(scope="module")
def dev():
    """A running `pinfold dev`, shared by a module's tests: give entries names of their own."""
    from tests.support.deployments import Dev

    with Dev() as running:
        yield running


@pytest.fixture(scope="session")
def _shared_cluster():
    from tests.support.deployments import Cluster

    with Cluster() as running:
        yield running


@pytest.fixture
def cluster(_shared_cluster):
    """The production set-up, shared by tests and healed before each: use unique names."""
    _shared_cluster.heal()
    return _shared_cluster


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def registry(request, tmp_path_factory):
    """A registry in this process, on each database. Each test takes a tenant of its own."""
    from tests.support.embedded import EmbeddedRegistry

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
    from tests.support.embedded import EmbeddedRegistry

    with EmbeddedRegistry(database_url, tmp_path) as running:
        yield running
