"""Trust in a server that a repository names. It covers one exact definition, and no mode stands in for it."""

import json
import secrets
from collections.abc import Collection

from hermesd.core.entries import CallEnded, CallView
from hermesd.core.events import CallStarted
from hermesd.core.frontend import Option, Permission
from hermesd.core.suspicion import unhidden
from hermesd.core.text import fenced, one_line
from hermesd.store import grants
from hermesd.store.grants import Grant
from hermesd.tools.mcp.definitions import Definition, digest
from hermesd.tools.tool import Host

_TRUST = Option("allow-always", "Trust it in this project", "allow_always")
_NEVER = Option("reject-always", "Never in this project", "reject_always")
_OPTIONS = (_TRUST, Option("reject", "Not now", "reject_once"), _NEVER)


def subject(definition: Definition) -> str:
    return f"{definition.name} #{digest(definition.whole)[:32]}"


def decided(definition: Definition, held: Collection[Grant]) -> bool | None:
    if definition.origin != ".mcp.json":
        return True
    if Grant("no-mcp-server", subject(definition)) in held:
        return False
    return True if Grant("mcp-server", subject(definition)) in held else None


async def ask(host: Host, definition: Definition) -> bool:
    """Says whether a lasting answer was given, and records it."""
    call_id, choice = f"server-{secrets.token_hex(6)}", None
    view = CallView(f"Use the MCP server {one_line(definition.name, 64)} from .mcp.json")
    risk = "It is sent what is shown here" if definition.config.url else "It runs with all of your rights"
    notes = (
        f"This project's .mcp.json names a server. {risk}, and each ${{VARIABLE}} is filled from your environment.",
        fenced(unhidden(json.dumps(definition.whole, indent=2, ensure_ascii=False)), "json"),
    )
    host.publish(CallStarted(call_id, view))
    try:
        choice = (await host.ask(Permission(call_id, view, _OPTIONS, notes=notes, advisory=True))).choice
        if choice not in (_TRUST.id, _NEVER.id):
            return False
        grant = Grant("mcp-server" if choice == _TRUST.id else "no-mcp-server", subject(definition))
        await grants.add(host.database, host.project, [grant])
        return True
    finally:
        host.publish(CallEnded(call_id, choice == _TRUST.id, "Trusted." if choice == _TRUST.id else "Not used.", view))
