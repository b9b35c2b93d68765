"""Asks whether a server may be used in this project, and records a lasting answer."""

import secrets

from hermesd.agent.turn import Turn
from hermesd.core.entries import CallEnded, CallView
from hermesd.core.events import CallStarted
from hermesd.core.frontend import Option, Permission
from hermesd.store import grants
from hermesd.store.grants import Grant

_NOT_NOW = Option("reject", "Not now", "reject_once")
_NEVER = Option("reject-always", "Never in this project", "reject_always")


async def ask_lasting(
    turn: Turn, title: str, notes: tuple[str, ...], *, yes: Grant, no: Grant, label: str, outcome: str
) -> bool | None:
    """Asks, and returns None for "not now". `label` names the option that allows it; `outcome` is then shown."""
    call_id, view, allowed = f"server-{secrets.token_hex(6)}", CallView(title), False
    always = Option("allow-always", label, "allow_always")
    turn.publish(CallStarted(call_id, view))
    try:
        reply = await turn.ask(Permission(call_id, view, (always, _NOT_NOW, _NEVER), notes=notes, advisory=True))
        allowed = reply.choice == always.id
        if not allowed and reply.choice != _NEVER.id:
            return None
        await grants.add(turn.database, turn.project, [yes if allowed else no])
        return allowed
    finally:
        turn.publish(CallEnded(call_id, allowed, outcome if allowed else "Not used.", view))
