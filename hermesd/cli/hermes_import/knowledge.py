"""Memories, SOUL.md and skills."""

import datetime
import hashlib
import os
import re
import shlex
from pathlib import Path

from msgspec import structs

from hermesd.cli import skill_copies as copies
from hermesd.cli.hermes_import.job import ImportJob, items, read_text, table
from hermesd.core.errors import HermesError
from hermesd.core.text import count
from hermesd.knowledge import notes, places, skills
from hermesd.workspace import disk

# The SHA-256 of the words of the SOUL.md that Hermes Agent 0.19 starts a home with.
_STOCK_SOUL = "2765a846e1bb371d78d3b93b403dfb0f8d1ba1a9895edb5f608367abfe81194d"


def import_memories(job: ImportJob) -> None:
    """Imports every entry as global, since Hermes Agent's memory knows no projects."""
    for target in (places.memory_path(job.home, None), places.user_path(job.home)):
        path, added, known = job.source / "memories" / target.name, 0, 0
        present = notes.read(target)
        for number, entry in enumerate(notes.read(path), 1):
            identity = target.name, " ".join(entry.text.split())
            if job.is_recorded(*identity) or any(notes.same(entry.text, note.text) for note in present):
                known += 1
                continue
            try:
                note = notes.new(entry.text, "Hermes Agent", "medium")
            except HermesError as error:
                job.skip(f"entry {number} of {path}", str(error))
                continue
            if not job.dry_run:
                date = datetime.date.fromtimestamp(path.stat().st_mtime).isoformat()
                notes.swap(target, None, structs.replace(note, date=date))
            job.record(*identity)
            added += 1
        if added:
            job.done(f"{count(added, 'memory item')} into {target}")
        if known:
            job.skip(f"{count(known, 'item')} of {target.name}", "imported before, or here already")


def import_soul(job: ImportJob) -> None:
    text, target = read_text(job.source / "SOUL.md"), job.home / "SOUL.md"
    if not text.strip():
        return
    template = not re.sub(r"<!--.*?-->|^# Hermes[^\n]*", "", text, flags=re.DOTALL | re.MULTILINE).strip()
    if template or hashlib.sha256(" ".join(text.split()).encode()).hexdigest() == _STOCK_SOUL:
        job.skip("SOUL.md", "it is the one that Hermes Agent comes with")
    elif job.is_recorded("SOUL.md"):
        job.skip("SOUL.md", "imported before")
    elif os.path.lexists(target):
        job.skip("SOUL.md", f"{target} exists, and stays as it is")
    else:
        if not job.dry_run:
            disk.write(target, text.encode())
        job.record("SOUL.md")
        job.done(str(target))


def import_skills(job: ImportJob) -> None:
    target, faults, stock = places.skills_folder(job.home, None), list[str](), 0
    manifest = dict(
        line.strip().partition(":")[::2] for line in read_text(job.source / "skills/.bundled_manifest").split("\n")
    )
    everywhere = [root for root in skills.roots(job.home, Path.home(), Path.home()) if not root.in_project]
    taken = {
        name: x.path.parent for name, x in skills.discover(everywhere).skills.items() if x.root.origin != "bundled"
    }
    disabled = {str(name).lower() for name in items(table(job.settings.get("skills")).get("disabled"))}
    for file in skills.files_in(job.source / "skills", faults):
        folder = Path(file).parent
        if manifest.get(folder.name) == "" or (any(manifest) and _digest(folder) in manifest.values()):
            stock += 1
            continue
        try:
            skill, files = copies.read_skill(folder)
        except HermesError as error:
            job.skip(str(folder), str(error))
            continue
        if job.is_recorded("skill", skill.name):
            job.skip(skill.name, "imported before; `hermesd skills update` brings later changes")
        elif skill.name in taken or os.path.lexists(target / skill.name):
            job.skip(skill.name, f"{taken.get(skill.name, target / skill.name)} has that name")
        elif skill.name in disabled:
            job.skip(skill.name, "it is disabled in Hermes Agent")
        elif findings := copies.scan(files):
            job.skip(skill.name, f"{findings[0]}. To review it: hermesd skills install {shlex.quote(str(folder))}")
        else:
            if not job.dry_run:
                copies.install(target / skill.name, files, copies.Record(copies.Source(str(folder)), files))
            job.record("skill", skill.name)
            job.done(skill.name)
    if stock:
        job.skip(count(stock, "skill"), "they came with Hermes Agent, and you have not changed them")
    for fault in faults:
        job.advise(fault)
    for folder in items(table(job.settings.get("skills")).get("external_dirs")):
        job.skip(str(folder), "it is outside this home; `hermesd skills install` copies a folder of skills")


def _digest(folder: Path) -> str:
    """Hashes a skill as Hermes Agent's manifest of its bundled skills does: each file's path and bytes, in order."""
    digest = hashlib.md5(usedforsecurity=False)
    for path in sorted(folder.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts and os.access(path, os.R_OK):
            digest.update(os.fsencode(path.relative_to(folder)) + path.read_bytes())
    return digest.hexdigest()
