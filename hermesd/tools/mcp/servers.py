"""The MCP servers of the daemon, and of one session."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hermesd.core.config import Config
from hermesd.core.config.mcp import McpServerConfig
from hermesd.core.entries import Part
from hermesd.core.frontend import Peer
from hermesd.store.database import Database
from hermesd.tools.tool import Host, Listing


class Hub:
    """One for the daemon."""

    def __init__(self, home: Path, database: Database, child_env: Mapping[str, str]) -> None:
        pass

    async def stop_idle(self, idle_s: float) -> None:
        """Called every few seconds."""

    async def close(self) -> None:
        pass


class Servers:
    """One for each live session, shared with its subagents."""

    def __init__(self, hub: Hub, on_prompts_changed: Callable[[], None]) -> None:
        pass

    def attach(self, config: Config, peer: Peer, cwd: Path, offered: Mapping[str, McpServerConfig]) -> None:
        """A client opened the session, offering these servers. Never waits."""

    async def begin_turn(self, host: Host) -> None:
        """Called before each prompt is logged, so it must cost nothing where there are no servers."""

    async def settled(self) -> None:
        """Wait, for a bounded time, for connections in progress."""

    def listings(self) -> tuple[Listing, ...]:
        """The tools known just now."""
        return ()

    def prompts(self) -> Sequence[tuple[str, str, str | None]]:
        """Each prompt's command name, description and hint."""
        return ()

    async def expand(self, host: Host, name: str, argument: str) -> Sequence[Part]:
        """What one of those commands sends to the model."""
        return ()

    async def describe(self, host: Host, argument: str) -> str:
        """The reply to /mcp."""
        return ""

    async def close(self) -> None:
        """The session may be attached to again afterwards."""
