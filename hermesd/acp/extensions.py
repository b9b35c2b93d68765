"""The shapes of our extensions to ACP. protocol/extensions.schema.json is generated from them."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct


class Shape(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class AgentCapabilities(Shape, frozen=True):
    """`agentCapabilities._meta.hermesd` in the response to `initialize`."""

    hunks: bool
    methods: list[str]
    notifications: list[str]


class Hunk(Shape, frozen=True):
    """A piece of an edit that can be accepted alone. Its texts have LF line endings."""

    id: str
    path: str
    old_start: Annotated[int, Meta(ge=1, description="The first line of oldText; an insertion goes before this line")]
    old_text: str
    new_text: str


class PermissionMeta(Shape, frozen=True):
    """`_meta.hermesd` in a `session/request_permission` request."""

    hunks: list[Hunk] = []
    advisory: Annotated[bool, Meta(description="The work goes on just as well if this is refused")] = False


class PermissionReplyMeta(Shape, frozen=True):
    """`_meta.hermesd` in the response to `session/request_permission`."""

    accepted_hunks: Annotated[list[str] | None, Meta(description="With an allow option: only these land")] = None
    feedback: Annotated[str | None, Meta(description="Passed to the model, with any option")] = None


class SessionMeta(Shape, frozen=True):
    """`_meta.hermesd` of a session in `session/list`, present while a turn runs."""

    running: bool
    waiting: Annotated[bool, Meta(description="The turn waits for an answer from the user")]


class TurnNotification(Shape, frozen=True):
    """`_hermesd/turn`, sent to clients that have `clientCapabilities._meta.hermesd`."""

    session_id: str
    running: bool


SHAPES: list[type[Shape]] = [AgentCapabilities, PermissionMeta, PermissionReplyMeta, SessionMeta, TurnNotification]


def schema() -> dict[str, Any]:
    _, definitions = msgspec.json.schema_components(SHAPES)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "hermesd's ACP extensions",
        "$defs": definitions,
    }
