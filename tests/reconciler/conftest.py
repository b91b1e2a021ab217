import pytest

from pinfold.formats.policy import Policy
from pinfold_registry.access.tenants import new_tenant
from pinfold_registry.settings import Settings
from pinfold_registry.snapshots.roots import create_root
from pinfold_registry.storage.schema import migrate
from pinfold_registry.storage.store import Store


@pytest.fixture
def store(database_url, tmp_path):
    """With the tenants acme and other, each at revision 1."""
    with Store(Settings(database_url=database_url, key_dir=tmp_path / "keys")) as store:
        migrate(store.database)
        create_root(store, tmp_path / "root.pem")
        for name in ("acme", "other"):
            with new_tenant(store, name, Policy()):
                pass
        yield store
