"""Tells the model what its frozen system prompt lacks. A note leaves the cached prefix as it is."""

from collections.abc import Iterable
from pathlib import Path

from anyio import to_thread

from hermesd import plugins
from hermesd.agent import instructions
from hermesd.agent.session import Session
from hermesd.agent.turn import Turn
from hermesd.core.entries import Noted
from hermesd.core.text import scrub
from hermesd.knowledge import memory, plugged, skills
from hermesd.knowledge.memory import Memory
from hermesd.knowledge.skills import Skill


async def memory_of(session: Session) -> Memory:
    """Read again only if a file has changed."""
    home = session.services.home
    stamp = memory.stamp(home, session.project)
    if session.memory is None or session.memory[0] != stamp:
        loaded = await to_thread.run_sync(memory.load, home, session.project) if any(stamp) else Memory()
        session.memory = stamp, loaded
        session.notices += loaded.faults
    return session.memory[1]


def skills_for_model(turn: Turn) -> list[Skill]:
    """The skills that the model can load by itself."""
    return [x for x in turn.skills_on_offer() if not x.by_command_only] if "skill_view" in turn.tools.listings else []


async def remind(turn: Turn, prompt: str) -> None:
    """Adds notes on the memories and skills that nothing in the model's context tells of."""
    notes = [entry for _, entry in turn.log() if isinstance(entry, Noted)]
    await _of_memory(turn, prompt, notes)
    told = {*turn.history.began.skills, *(name for note in notes for name in note.skills)}
    if new := [skill for skill in skills_for_model(turn) if skill.name not in told]:
        await turn.commit(Noted(f"New skills:\n{skills.index(new)}", skills=tuple(skill.name for skill in new)))


async def of_folders(turn: Turn, paths: Iterable[Path]) -> None:
    """Adds the instructions of the folders on the way to these paths, when each is first touched."""
    visited = turn.session.visited_folders
    for folder, root in instructions.folders_towards(paths, turn.territory.roots, visited).items():
        visited.add(folder)
        notes = [entry for _, entry in turn.log() if isinstance(entry, Noted)]
        if any(note.folder == str(folder) for note in notes):
            continue
        known = turn.history.began.instructions | {k: v for note in notes for k, v in note.instructions.items()}
        found = await to_thread.run_sync(instructions.of_folder, folder, root, turn.home, known)
        for warning in found.warnings:
            await turn.notify(warning)
        if found.blocks:
            text = scrub("\n".join([f"The project's instructions for {folder}:", *found.blocks]))
            await turn.commit(Noted(text, scrub(str(folder)), instructions=found.digests))


async def _of_memory(turn: Turn, prompt: str, notes: list[Noted]) -> None:
    history, now = turn.history, await memory_of(turn.session)
    if not (now.stored or history.has_memories or plugins.load("memory")):
        return
    known = dict.fromkeys(history.began.memories)
    for note in notes:
        known |= dict.fromkeys(note.recalled)
        for line in note.forgotten:
            known.pop(line, None)
    relevant = await to_thread.run_sync(now.relevant, prompt) if now.rest else []
    recalled = tuple(line for line in (*now.always, *relevant) if line not in known)
    forgotten = () if now.faults else tuple(line for line in known if line not in now.stored)
    offered, warnings = await plugged.recall(prompt, turn.project)
    turn.session.notices += warnings
    sent = {line for note in notes for line in note.from_plugins}
    foreign = tuple(line for line in dict.fromkeys(offered) if line not in sent)
    sections = {"From memory": (*recalled, *foreign), "These entries are withdrawn; disregard them": forgotten}
    if text := "\n".join(f"{title}:\n{memory.fenced(lines)}" for title, lines in sections.items() if lines):
        await turn.commit(Noted(text, recalled=recalled, forgotten=forgotten, from_plugins=foreign))
