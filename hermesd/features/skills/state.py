"""The skills that a session has found, and those that its turn has used."""

from collections.abc import Sequence
from pathlib import Path

from anyio import to_thread
from msgspec import Struct, field

from hermesd.agent import Session, installed
from hermesd.core.events import CommandsChanged
from hermesd.knowledge import skills


class SessionSkills(Struct):
    """The skills of a user's session, which its subagents share."""

    roots: Sequence[skills.Root] = ()
    found: skills.Found = field(default_factory=skills.Found)
    used: set[Path] = field(default_factory=set)


def skills_of(session: Session) -> SessionSkills:
    return session.root.state(SessionSkills)


async def find_skills(session: Session) -> skills.Found:
    """Looks at the folders again, and tells the session's clients of a change."""
    state = skills_of(session)
    earlier, state.found = state.found, await to_thread.run_sync(skills.discover, state.roots)
    if state.found != earlier:
        session.root.notices += [fault for fault in state.found.faults if fault not in earlier.faults][:5]
        session.root.subscribers.publish(CommandsChanged())
    return state.found


def on_offer(session: Session) -> list[skills.Skill]:
    names, disabled = installed.tools(session).names, session.config.skills.disabled
    return [skill for skill in skills_of(session).found.skills.values() if not skill.hindrance(disabled, names)]
