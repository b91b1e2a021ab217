"""The policy as a pure function. Nothing here opens a socket."""

from ipaddress import ip_address

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from pinfold.errors import InvalidInputError, NotPermittedError, PinfoldError
from pinfold.formats.entries import BearerAuth, HeaderAuth, OAuthAuth, RouteOptions
from pinfold.formats.policy import Issuer, Policy
from pinfold_registry.outbound.addresses import check_endpoint, check_policy, check_route

NOT_PUBLIC = """
    127.0.0.1 127.0.0.1. 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 169.254.169.254
    168.63.129.16 192.0.2.1 198.18.0.1 224.0.0.1 255.255.255.255 localhost LOCALHOST. a.localhost
    [::] [::1] [fe80::1] [fe80::1%25eth0] [fc00::1] [fec0::1] [ff02::1] [2001:db8::1]
    [::ffff:127.0.0.1] [::ffff:a00:1] [::127.0.0.1] [::ffff:0:7f00:1] [64:ff9b::a00:1]
    [64:ff9b:1::1] [2002:7f00:1::] [2001:0:4136:e378:8000:63bf:80ff:fffe]
    2130706433 0x7f000001 0x7f.1 0177.0.0.1 127.1 127.000.000.001 0
"""
WIDE_DIGITS = "".join(chr(0xFF10 + int(c)) if c.isdigit() else "\u3002" for c in "127.0.0.1")


@pytest.mark.parametrize("host", [*NOT_PUBLIC.split(), WIDE_DIGITS])
def test_an_address_that_is_not_public_is_refused_in_any_spelling(host):
    with pytest.raises(NotPermittedError):
        check_endpoint(f"https://{host}/mcp", Policy())


@pytest.mark.parametrize(
    "host", ["example.com", "bücher.example", "8.8.8.8", "[2606:4700::1]", "[64:ff9b::808:808]"]
)
def test_a_public_host_needs_https(host):
    assert check_endpoint(f"https://{host}/", Policy()).secure
    with pytest.raises(NotPermittedError, match="plain HTTP"):
        check_endpoint(f"http://{host}/", Policy(networks=("10.0.0.0/8",)))


@pytest.mark.parametrize(
    "url", ["http://10.1.2.3", "https://[::ffff:10.1.2.3]", "http://localhost:1", "http://[::1]"]
)
def test_the_error_says_what_would_allow_it(url):
    with pytest.raises(NotPermittedError) as refusal:
        check_endpoint(url, Policy())
    network = str(refusal.value).removesuffix("`").rpartition("--network ")[2]
    assert check_endpoint(url, Policy(networks=(network,))).networks


@pytest.mark.parametrize(
    "suffix", ["corp.example", ".corp.example", "*.Corp.Example.", " corp.example"]
)
def test_a_suffix_covers_whole_labels(suffix):
    policy = Policy(dns_suffixes=(suffix,))
    check_policy(policy)
    for host in ("corp.example", "a.b.CORP.example."):
        assert check_endpoint(f"http://{host}/", policy).internal
    for host in ("evilcorp.example", "corp.example.evil.example"):
        assert not check_endpoint(f"https://{host}/", policy).internal


def test_a_suffix_opens_private_networks_but_not_the_machine_or_its_metadata():
    reach = check_endpoint("http://a.corp.example", Policy(dns_suffixes=("corp.example",)))
    assert all(reach.permits(ip_address(a)) for a in ("10.0.0.1", "fd12::1", "8.8.8.8"))
    closed = ("127.0.0.1", "::1", "0.0.0.0", "169.254.169.254", "100.100.100.200", "fd00:ec2::254")
    assert not any(reach.permits(ip_address(address)) for address in closed)


@pytest.mark.parametrize(
    "url",
    ["https://me:hunter2@a.example/", "https://hunter2@a.example/", "ftp://a/hunter2", "https://",
     "https://a:hunter2/", "https://a:0/", "https://[hunter2/"],
)  # fmt: skip
def test_a_malformed_url_is_refused_without_being_repeated(url):
    with pytest.raises(InvalidInputError) as refusal:
        check_endpoint(url, Policy())
    assert "hunter2" not in str(refusal.value)


@given(st.text("a0x1.:[]%@\\/-\u3002\u00df\ud800", max_size=12) | st.text(max_size=8))
def test_any_text_is_accepted_or_refused_with_our_error(text):
    policy = Policy(networks=(text,), dns_suffixes=(text,), secrets={"a": (f"https://{text}",)})
    for check in (
        lambda: check_endpoint(f"https://{text}", Policy()),
        lambda: check_policy(policy),
    ):
        try:
            check()
        except Exception as error:
            assert isinstance(error, PinfoldError)


def test_every_problem_of_a_policy_is_named_at_once():
    policy = Policy(
        networks=("10.0.0.1/8", "office"),
        dns_suffixes=("*", "https://corp.example", "10.0.0.1"),
        secrets={"a-b": ("https://a.example/mcp",), "A.B": ()},
        caller_issuers=(Issuer("https://me:pw@id.example", "gateway"),),
    )
    with pytest.raises(InvalidInputError) as refusal:
        check_policy(policy)
    assert len(refusal.value.problems) == 8


BOUND = Policy(secrets={"key": ("https://API.example:443/", "https://id.example")})


def test_a_secret_goes_only_to_its_origins():
    check_route(RouteOptions(upstream="https://api.example/mcp", auth=BearerAuth("key")), BOUND)
    for upstream, auth in [
        ("https://api.example:8443/", BearerAuth("key")),
        ("https://api.example.evil.example/", BearerAuth("key")),
        ("https://api.example/", BearerAuth("other")),
        ("https://api.example/", OAuthAuth("https://evil.example/token", "id", "key")),
        ("https://evil.example/", OAuthAuth("https://id.example/token", "id", "key")),
    ]:
        with pytest.raises(NotPermittedError, match="policy allow --secret"):
            check_route(RouteOptions(upstream=upstream, auth=auth), BOUND)


def test_a_secret_cannot_steer_the_request():
    options = RouteOptions(upstream="https://api.example/", auth=HeaderAuth("HOST", "key"))
    with pytest.raises(InvalidInputError, match="HOST header"):
        check_route(options, BOUND)


def test_a_ca_is_certificates_and_never_a_key():
    authority = trustme.CA()
    pem, key = authority.cert_pem.bytes().decode(), authority.private_key_pem.bytes().decode()
    as_saved = "\ufeff# Büro\r\n" + pem.replace("\n", "\r\n")
    check_route(RouteOptions(upstream="https://a.example/", ca=as_saved), Policy())
    for ca, cause in [(pem + key, "private key"), ("", "PEM"), (pem[:200], "PEM")]:
        with pytest.raises(InvalidInputError, match=cause):
            check_route(RouteOptions(upstream="https://a.example/", ca=ca), Policy())
