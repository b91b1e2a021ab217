import pytest

from pinfold.errors import UnavailableError
from pinfold.testing import SecretProviderSuite
from pinfold_registry.outbound.secrets import LocalSecrets, variable_for


class TestFolder(SecretProviderSuite):
    @pytest.fixture
    def provider(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PINFOLD_SECRET_DIR", str(tmp_path))
        return LocalSecrets.from_env()

    @pytest.fixture
    def store(self, tmp_path):
        def store(tenant, name, value):
            file = tmp_path / tenant / name
            file.parent.mkdir(exist_ok=True)
            file.unlink() if value is None else file.write_text(value)

        return store

    async def test_a_file_is_read_as_editors_save_it(self, provider, store):
        store("acme", "key", "\ufeffvalue\r\n")
        assert await provider.get("acme", "key") == "value"

    @pytest.mark.parametrize(
        ("content", "cause"),
        [("planted".encode("utf-16"), "UTF-8"), (b"planted" * 10_000, "64 KiB")],
        ids=["utf-16", "large"],
    )
    async def test_an_unusable_file_is_named_and_not_quoted(
        self, provider, tmp_path, content, cause
    ):
        (tmp_path / "acme").mkdir()
        (tmp_path / "acme" / "key").write_bytes(content)
        with pytest.raises(UnavailableError, match=cause) as failure:
            await provider.get("acme", "key")
        assert "planted" not in str(failure.value)
        assert failure.value.__context__ is None


class TestEnvironment(SecretProviderSuite):
    @pytest.fixture
    def provider(self):
        return LocalSecrets.from_env()

    @pytest.fixture
    def store(self, monkeypatch):
        def store(tenant, name, value):
            if variable := variable_for(tenant, name):
                monkeypatch.setenv(variable, value) if value else monkeypatch.delenv(variable)

        return store


async def test_the_suite_fails_a_provider_that_joins_tenant_and_name():
    values = {}

    class Joining:
        async def get(self, tenant, name):
            return values.get(f"{tenant}-{name}")

    with pytest.raises(AssertionError):
        await SecretProviderSuite().test_no_name_spells_another_tenants_secret(
            Joining(), lambda tenant, name, value: values.update({f"{tenant}-{name}": value})
        )
