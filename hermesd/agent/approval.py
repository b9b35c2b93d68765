"""Puts the gate's questions to the user, and records what they grant."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from anyio import to_thread
from msgspec import structs

from hermesd.core.entries import CallView
from hermesd.core.errors import HermesError
from hermesd.core.frontend import Option, Permission, Reply
from hermesd.core.suspicion import unhidden
from hermesd.core.text import fenced, one_line
from hermesd.languages.detection import ServerSpec
from hermesd.policy import gate, launching
from hermesd.policy.gate import Acts, Effect, Runs, Verdict
from hermesd.store import grants
from hermesd.store.grants import Grant
from hermesd.tools.consent import ask_lasting

if TYPE_CHECKING:
    from hermesd.agent.turn import Turn

ALLOW = Option("allow", "Allow", "allow_once")
REJECT = Option("reject", "Reject", "reject_once")
_ALWAYS = "allow-always"


async def judge(turn: "Turn", effect: Effect) -> Verdict:
    """Raises if the call is refused outright."""
    verdict = gate.judge(effect, turn.mode, turn.territory, ())
    if verdict.offer:
        verdict = gate.judge(effect, turn.mode, turn.territory, await turn.grants())
    if verdict.action == "refuse":
        raise HermesError(verdict.reason)
    return verdict


async def authorise(turn: "Turn", call_id: str, view: CallView, effect: Effect) -> str:
    """Returns the user's remark, if any. Raises unless the call may run."""
    if (await judge(turn, effect)).action == "run":
        return ""
    async with turn.asking:
        # The answer to the request before this one may have covered it.
        if (verdict := await judge(turn, effect)).action == "run":
            return ""
        notes = [verdict.reason]
        if isinstance(effect, Runs):
            notes = [
                fenced(unhidden(effect.command), "sh"),
                f"In {effect.cwd}" if effect.cwd != turn.cwd else None,
                f"Runs {effect.place}." if effect.place else None,
                *notes,
            ]
        elif isinstance(effect, Acts):
            notes = [fenced(unhidden(effect.description)), *notes]
        if verdict.offer and len(", ".join(grant.subject for grant in verdict.offer)) > 60:
            notes.append(f"Always would allow:\n{fenced(chr(10).join(grant.subject for grant in verdict.offer))}")
        options = (ALLOW, *always(verdict.offer), REJECT)
        reply = await turn.ask(Permission(call_id, view, options, notes=tuple(filter(None, notes))))
        if not await accepted(turn, reply, verdict.offer):
            raise HermesError(f"The user rejected this call, so it did not run.{remark(reply.feedback)}")
    await judge(turn, effect)  # The user may have switched to plan mode meanwhile.
    return remark(reply.feedback)


def always(offer: Sequence[Grant]) -> tuple[Option, ...]:
    if not offer:
        return ()
    what = "edits" if offer[0] == gate.EDITS else one_line(", ".join(f"`{grant.subject}`" for grant in offer), 70)
    return (Option(_ALWAYS, f"Always allow {what} in this project", "allow_always"),)


async def accepted(turn: "Turn", reply: Reply, offer: Sequence[Grant]) -> bool:
    """An option that was not offered counts as a rejection."""
    if reply.choice == _ALWAYS and offer:
        await grants.add(turn.database, turn.project, offer)
        return True
    return reply.choice == ALLOW.id


def remark(feedback: str) -> str:
    return f"\nThe user says: {feedback}" if feedback else ""


async def allowed_servers(turn: "Turn", specs: Sequence[ServerSpec], root: Path) -> list[ServerSpec]:
    """The language servers to start. One that was merely detected, or would run the project's code, asks first."""
    allowed = []
    for spec in specs:
        if spec.detected:
            allowed += [spec] * await _allows_server(turn, spec, "It may run this project's code.")
            continue
        ways = await to_thread.run_sync(launching.ways, launching.Start(spec.command, turn.env), root, root, {})
        if ways.loads and await _allows_server(turn, spec, f"It would run code of this project's: {ways.loads}"):
            allowed.append(spec)
        elif ways.apart:
            env = tuple(sorted(ways.apart.env.items() - turn.env.items()))
            allowed.append(structs.replace(spec, command=ways.apart.command, env=env))
    return allowed


async def _allows_server(turn: "Turn", spec: ServerSpec, risk: str) -> bool:
    """Asks once per project."""
    command = shlex.join(spec.command)
    yes, no = Grant("language-server", command), Grant("no-language-server", command)

    async def decided() -> bool | None:
        held = await grants.of_project(turn.database, turn.project)
        if no in held or command in turn.session.declined_servers:
            return False
        return True if yes in held or turn.mode == "auto" else None

    if (known := await decided()) is not None:
        return known
    async with turn.asking:
        if (known := await decided()) is not None:
            return known
        title, label = f"Check edits with {spec.name}", "Use it in this project"
        note = f"`{command}` can find problems in an edit before you approve it. {risk}"
        answer = await ask_lasting(turn, title, (note,), yes=yes, no=no, label=label, outcome="In use.")
        if answer is None:
            turn.session.declined_servers.add(command)
    return bool(answer)
