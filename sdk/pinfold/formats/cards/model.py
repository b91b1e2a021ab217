"""The A2A 1.0 card without its signatures, field for field as its protobuf definition has it.

Cards stay JSON. These types check them and guide the walks over them. A field without a default
is one that the specification requires, and `UNSET` marks those whose presence protobuf records.
"""

from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

from msgspec import UNSET, Struct, UnsetType, structs


class Message(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Interface(Message):
    url: str
    protocol_binding: str
    protocol_version: str
    tenant: str = ""


class Provider(Message):
    organization: str
    url: str


class Extension(Message):
    uri: str = ""
    description: str = ""
    required: bool = False
    params: dict[str, Any] | UnsetType = UNSET


class Capabilities(Message):
    streaming: bool | UnsetType = UNSET
    push_notifications: bool | UnsetType = UNSET
    extensions: list[Extension] = []
    extended_agent_card: bool | UnsetType = UNSET


class AuthorizationCodeFlow(Message):
    authorization_url: str
    token_url: str
    scopes: dict[str, str]
    refresh_url: str = ""
    pkce_required: bool = False


class ClientCredentialsFlow(Message):
    token_url: str
    scopes: dict[str, str]
    refresh_url: str = ""


class DeviceCodeFlow(Message):
    device_authorization_url: str
    token_url: str
    scopes: dict[str, str]
    refresh_url: str = ""


class ImplicitFlow(Message):
    authorization_url: str = ""
    scopes: dict[str, str] = {}
    refresh_url: str = ""


class PasswordFlow(Message):
    token_url: str = ""
    scopes: dict[str, str] = {}
    refresh_url: str = ""


class Flows(Message):
    """Exactly one of these, the safest first."""

    authorization_code: AuthorizationCodeFlow | UnsetType = UNSET
    client_credentials: ClientCredentialsFlow | UnsetType = UNSET
    device_code: DeviceCodeFlow | UnsetType = UNSET
    implicit: ImplicitFlow | UnsetType = UNSET
    password: PasswordFlow | UnsetType = UNSET


class ApiKeyScheme(Message):
    location: str
    name: str
    description: str = ""


class HttpScheme(Message):
    scheme: str
    bearer_format: str = ""
    description: str = ""


class OAuthScheme(Message):
    flows: Flows
    oauth2_metadata_url: str = ""
    description: str = ""


class OpenIdScheme(Message):
    open_id_connect_url: str
    description: str = ""


class MutualTlsScheme(Message):
    description: str = ""


class Scheme(Message):
    """Exactly one of these."""

    api_key_security_scheme: ApiKeyScheme | UnsetType = UNSET
    http_auth_security_scheme: HttpScheme | UnsetType = UNSET
    oauth2_security_scheme: OAuthScheme | UnsetType = UNSET
    open_id_connect_security_scheme: OpenIdScheme | UnsetType = UNSET
    mtls_security_scheme: MutualTlsScheme | UnsetType = UNSET


Strings = list[str]


class Scopes(Message):
    list: Strings = []


class Requirement(Message):
    schemes: dict[str, Scopes] = {}


class Skill(Message):
    id: str
    name: str
    description: str
    tags: list[str]
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []
    security_requirements: list[Requirement] = []


class AgentCard(Message):
    name: str
    description: str
    version: str
    supported_interfaces: list[Interface]
    capabilities: Capabilities
    default_input_modes: list[str]
    default_output_modes: list[str]
    skills: list[Skill]
    provider: Provider | UnsetType = UNSET
    documentation_url: str | UnsetType = UNSET
    icon_url: str | UnsetType = UNSET
    security_schemes: dict[str, Scheme] = {}
    security_requirements: list[Requirement] = []


class Field(NamedTuple):
    name: str  # in JSON
    proto_name: str
    container: type | None  # list or dict
    item: Any  # str, bool, Any or a Message type
    required: bool
    has_presence: bool
    is_message: bool


@cache
def fields(message: type[Message]) -> dict[str, Field]:
    """A message's fields by their JSON names."""
    found = {}
    for info in structs.fields(message):
        has_presence = info.default is UNSET
        shape = get_args(info.type)[0] if has_presence else info.type
        container = get_origin(shape)
        item = get_args(shape)[-1] if container else shape
        is_message = item is not Any and issubclass(item, Message)
        found[info.encode_name] = Field(
            info.encode_name, info.name, container, item, info.required, has_presence, is_message
        )
    return found
