import pytest
from msgspec.structs import replace

from pinfold.errors import UnavailableError
from pinfold.formats.policy import Policy
from pinfold_registry.setup import add_tenant
from pinfold_registry.storage.store import Store


def test_a_tenant_that_cannot_be_signed_for_leaves_no_file_in_the_way(registry, tmp_path):
    place = {"env_file": tmp_path / "admin.env", "url": registry.url}
    keyless = Store(replace(registry.store.settings, key_dir=tmp_path / "wrong"))
    with keyless, pytest.raises(UnavailableError, match="PINFOLD_KEY_DIR"):
        add_tenant(keyless, "second-try", Policy(), **place)
    add_tenant(registry.store, "second-try", Policy(), **place)
    assert "pf_second-try_" in place["env_file"].read_text()
