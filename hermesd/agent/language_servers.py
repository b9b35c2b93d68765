"""A turn's language servers: which may be started for a file, and what they are told."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from hermesd.agent.approval import ask_lasting
from hermesd.agent.turn import Turn
from hermesd.languages import detection
from hermesd.languages.detection import ServerSpec, family_of
from hermesd.languages.pool import MAX_SHOWN_CHARS
from hermesd.policy import launching
from hermesd.store import grants
from hermesd.store.grants import Grant
from hermesd.workspace.proposal import Change


class _Declined(set[str]):
    """The commands of the servers to which the user has said "Not now"."""


def tell_servers(turn: Turn, changes: Sequence[Change]) -> None:
    turn.session.services.languages.note_changes({c.path: (c.base is not None, c.result is not None) for c in changes})


async def unsaved_beside(turn: Turn, paths: Collection[Path]) -> dict[Path, str]:
    """The editor's other unsaved buffers in the same languages, which these files may depend on."""
    families = {family_of(path) for path in paths}
    return {
        view.real: view.content.text
        for view in await turn.files.unsaved()
        if view.content and view.content.text is not None and len(view.content.text) <= MAX_SHOWN_CHARS
        if family_of(view.real) in families
    }


async def servers_for(turn: Turn, path: Path) -> list[ServerSpec]:
    """Returns a file's servers. One that was merely detected, or would run the project's code, asks first."""
    configured = turn.session.config.language_servers
    if not (configured or detection.is_known(path)) or turn.territory.protection(path):
        return []
    allowed, root = [], turn.territory.root_of(path)
    for spec in await to_thread.run_sync(detection.servers_for, path, root, configured, turn.env):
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


async def _allows_server(turn: Turn, spec: ServerSpec, risk: str) -> bool:
    """Asks once per project."""
    command, declined = shlex.join(spec.command), turn.session.root.state(_Declined)
    yes, no = Grant("language-server", command), Grant("no-language-server", command)

    async def decided() -> bool | None:
        held = await grants.of_project(turn.database, turn.project)
        if no in held or command in declined:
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
            declined.add(command)
    return bool(answer)
