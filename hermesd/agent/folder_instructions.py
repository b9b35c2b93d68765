"""Tells the model a subfolder's instructions when it first works there. A note keeps the cached prefix whole."""

from collections.abc import Iterable
from pathlib import Path

from anyio import to_thread

from hermesd.agent import instructions
from hermesd.agent.turn import Turn
from hermesd.core.entries import Noted
from hermesd.core.text import scrub


async def add(turn: Turn, paths: Iterable[Path]) -> None:
    """Adds the instructions of the folders on the way to these paths, when each is first touched."""
    visited = turn.history.visited_folders
    for folder, root in instructions.folders_towards(paths, turn.territory.roots, visited).items():
        visited.add(folder)
        notes = [entry for _, entry in turn.history.in_context() if isinstance(entry, Noted)]
        if any(note.folder == str(folder) for note in notes):
            continue
        known = turn.history.began.instructions | {k: v for note in notes for k, v in note.instructions.items()}
        found = await to_thread.run_sync(instructions.of_folder, folder, root, turn.home, known)
        for warning in found.warnings:
            await turn.notify(warning)
        if found.blocks:
            text = scrub("\n".join([f"The project's instructions for {folder}:", *found.blocks]))
            await turn.commit(Noted(text, scrub(str(folder)), instructions=found.digests))
