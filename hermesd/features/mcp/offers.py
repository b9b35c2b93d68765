"""What a server offers, in our own terms, and the ways in which its connection can be lost."""

from msgspec import Struct

from hermesd.core.text import Json
from hermesd.mcp.definitions import Failure


class RemoteTool(Struct, frozen=True):
    name: str
    description: str
    schema: Json
    read_only: bool  # as the server claims


class RemotePrompt(Struct, frozen=True):
    name: str
    description: str
    arguments: dict[str, bool]  # whether each is required


class Offers(Struct, frozen=True):
    tools: tuple[RemoteTool, ...] = ()
    prompts: tuple[RemotePrompt, ...] = ()
    resources: bool = False
    instructions: str = ""


class Lost(Failure):
    """The connection is of no more use."""


class Forgotten(Lost):
    """The server no longer knows the connection, so it did not act on the request."""
