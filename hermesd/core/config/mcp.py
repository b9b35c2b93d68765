"""`[mcp_servers.NAME]`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

_Seconds = Annotated[float, Meta(gt=0)]
_Count = Annotated[int, Meta(gt=0)]


class SamplingConfig(Struct, frozen=True):
    """What a server may ask of the user's models."""

    enabled: bool = True
    models: tuple[str, ...] = ()  # by default, the auxiliary model alone
    per_minute: _Count = 10
    max_input_tokens: _Count = 32_000
    max_output_tokens: _Count = 4096


class OAuthConfig(Struct, frozen=True):
    """Needed only where the authorization server does not let clients register themselves."""

    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    redirect_uri: str | None = None
    scopes: tuple[str, ...] | None = None


class McpServerConfig(Struct, frozen=True):
    """One server. Its keys are checked together only when it is wanted, so that one mistake stops one server."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    enabled: bool = True
    timeout_s: _Seconds = 300
    connect_timeout_s: _Seconds = 60
    sampling: SamplingConfig = SamplingConfig()
    oauth: OAuthConfig = OAuthConfig()
    cwd: str | None = None
    type: Literal["stdio", "http", "sse"] | None = None
