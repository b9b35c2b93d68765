"""Tells the model, at a prompt, what its frozen system prompt lacks. A note leaves the cached prefix as it is."""

from anyio import to_thread

from hermesd import plugins
from hermesd.agent.session import Session
from hermesd.agent.turn import Turn
from hermesd.core.entries import Noted
from hermesd.knowledge import memory, plugged, skills
from hermesd.knowledge.memory import Memory


async def memory_of(session: Session) -> Memory:
    """Read again only if a file has changed."""
    home = session.services.home
    stamp = memory.stamp(home, session.project)
    if session.memory is None or session.memory[0] != stamp:
        loaded = await to_thread.run_sync(memory.load, home, session.project) if any(stamp) else Memory((), (), ())
        session.memory = stamp, loaded
        session.notices += loaded.faults
    return session.memory[1]


async def remind(turn: Turn, prompt: str) -> None:
    await _of_memory(turn, prompt)
    session, offered = turn.session, turn.skills_on_offer()
    if session.skills_told is not None and (new := [x for x in offered if x.name not in session.skills_told]):
        await turn.commit(Noted(f"New skills:\n{skills.index(new)}"))
    session.skills_told = {skill.name for skill in offered}


async def _of_memory(turn: Turn, prompt: str) -> None:
    history, now = turn.history, await memory_of(turn.session)
    if not (now.always or now.rest or history.has_memories or plugins.load("memory")):
        return
    known = dict.fromkeys(history.memories)
    for _, entry in history.branch(history.compaction.keep_from):
        if isinstance(entry, Noted):
            known = {line: None for line in (*known, *entry.recalled) if line not in entry.forgotten}
    relevant = await to_thread.run_sync(now.relevant, prompt) if now.rest else []
    foreign, warnings = await plugged.recall(prompt, turn.project)
    turn.session.notices += warnings
    recalled = tuple(line for line in (*now.always, *relevant) if line not in known)
    stored = {*now.always, *now.rest}
    forgotten = () if now.faults else tuple(line for line in known if line not in stored)
    sections = {"From memory": (*recalled, *foreign), "These entries are withdrawn; disregard them": forgotten}
    if text := "\n".join(f"{title}:\n{memory.fenced(lines)}" for title, lines in sections.items() if lines):
        await turn.commit(Noted(text, recalled=recalled, forgotten=forgotten))
