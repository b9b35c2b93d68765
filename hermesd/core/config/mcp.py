"""`[mcp_servers.NAME]`."""

from msgspec import Struct


class McpServerConfig(Struct, frozen=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    enabled: bool = True
