"""Copies of skills from elsewhere: fetching, scanning, installing, merging an update, and putting one away."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hermesd.core.errors import HermesError, InvalidInput
from hermesd.core.suspicion import SECRET, suspicion
from hermesd.environments import git
from hermesd.knowledge import skills
from hermesd.workspace import disk, merging
from hermesd.workspace.content import Content

MAX_FILES = 500
MAX_BYTES = 10 * 1024 * 1024
RECORD = ".hermesd-source.json"
_NOT_COPIED = {".git", "__pycache__", ".DS_Store", RECORD}
_SCRIPT_SUFFIXES = {".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".ps1", ".bat"}
_PIPED_DOWNLOAD = re.compile(r"\b(?:curl|wget|base64)\b[^\n|]{0,300}\|\s*(?:sudo\s+)?(?:(?:ba|z)?sh|python3?)\b")
_WARNING_SIGNS = {SECRET: "seems to hold a secret", _PIPED_DOWNLOAD: "runs code that it fetches or decodes"}
_GIT_URL = re.compile(r"(?:https?|ssh|git|file)://.+|\w[\w.-]*@[\w.-]+:.+")
_BROWSER_URL = re.compile(r"(\w+://[^/]*/.+?/.+?)(?:/-)?/(?:tree|blob)/([^/]+)/?(.*)")
_CREDENTIALS = re.compile(r"(https?://)[^/@\s]+@")
_CLONE_TIMEOUT_S = 300


class File(msgspec.Struct, frozen=True):
    data: bytes
    executable: bool = False

    @property
    def text(self) -> str | None:
        return Content.decode(self.data).text


Files = dict[str, File]  # by path within the skill's folder


class Source(msgspec.Struct, frozen=True):
    place: str  # a folder's absolute path, or a git URL
    ref: str | None = None
    folder: str = "."  # within it

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.ref, self.folder.removeprefix(".") and self.folder)))
        return _CREDENTIALS.sub(r"\1", self.place) + (f" ({details})" if details else "")


class Record(msgspec.Struct, frozen=True):
    """The stored form of where a skill came from. Its files as they came tell local changes from the source's."""

    source: Source
    files: Files


def source_named(text: str, ref: str | None) -> Source:
    if os.path.exists(text):
        if ref:
            raise InvalidInput(f"--ref is for a git URL. For this repository, use {Path(text).resolve().as_uri()}.")
        path = Path(os.path.abspath(text))
        if not path.is_dir() and path.name.lower() != skills.FILE.lower():
            raise InvalidInput(f"{text} is not a folder. If it is an archive, unpack it first.")
        return Source(str(path if path.is_dir() else path.parent))
    if not _GIT_URL.fullmatch(text):
        raise InvalidInput(f"{text} is neither a folder nor a git URL, such as https://example.com/team/skills.git.")
    if page := _BROWSER_URL.fullmatch(text):
        return Source(page[1], ref or page[2], page[3].removesuffix(skills.FILE).strip("/") or ".")
    return Source(text, ref)


@contextlib.contextmanager
def fetched(source: Source) -> Iterator[Path]:
    """Gives the top of the source as a folder, cloning it if need be."""
    if os.path.isabs(source.place):
        yield Path(source.place)
        return
    with tempfile.TemporaryDirectory(prefix="hermesd-skill-") as scratch:
        # A skill that gives no name takes its folder's.
        top = Path(scratch, re.split("[/:]", source.place.rstrip("/."))[-1].removesuffix(".git") or "skill")
        env = {**os.environ, **({} if sys.stdin.isatty() else {"GIT_TERMINAL_PROMPT": "0"})}
        options = ["--quiet", "--depth=1", *([f"--branch={source.ref}"] if source.ref else [])]
        try:
            git.run(Path(scratch), env, "clone", *options, "--", source.place, str(top), timeout_s=_CLONE_TIMEOUT_S)
        except HermesError as error:
            reason = _CREDENTIALS.sub(r"\1", str(error))
            raise HermesError(f"Cannot clone {source}: {reason}") from None
        yield top


def folders_in(top: Path, source: Source) -> list[Path]:
    """Finds the skills' folders. A link in a clone could lead to anything on this machine, so none may leave it."""
    faults: list[str] = []
    start = top / source.folder
    found = [Path(file).parent for file in skills.files_in(start, faults)]
    if start == top:
        for shared in (".agents/skills", ".claude/skills"):
            found = found or [Path(file).parent for file in skills.files_in(top / shared, faults)]
    if not os.path.isabs(source.place):
        found = [folder for folder in found if folder.resolve().is_relative_to(top.resolve())]
    if not found:
        raise InvalidInput(" ".join([f"There is no {skills.FILE} in {source}.", *faults]))
    return [start] if start in found else found


def read_skill(folder: Path) -> tuple[skills.Skill, Files]:
    files = read_files(folder)
    name = next((name for name in files if name.lower() == skills.FILE.lower()), skills.FILE)
    if name not in files or (text := files[name].text) is None or len(files[name].data) > skills.MAX_FILE_BYTES:
        raise InvalidInput(f"it has no {skills.FILE} of text, of at most {skills.MAX_FILE_BYTES // 2**20} MiB")
    skill = skills.parse(text, folder / name, skills.Root(folder, "home"))
    if skill.name.startswith(".") or len(skill.name.encode()) > 200:
        raise InvalidInput(f"its name {skill.name!r} cannot be a folder's")
    return skill, files


def read_files(folder: Path) -> Files:
    """Reads a skill's files. A link to a file in the folder becomes a copy of that file."""

    def fail(error: OSError) -> None:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}")

    files: Files = {}
    top, room = folder.resolve(), MAX_BYTES
    for parent, folders, names in os.walk(top, onerror=fail):
        folders[:] = sorted(set(folders) - _NOT_COPIED)
        for path in (Path(parent, name) for name in sorted({*folders, *names} - _NOT_COPIED)):
            name, real = str(path.relative_to(top)), Path(os.path.realpath(path))
            if not real.is_relative_to(top):
                raise InvalidInput(f"{name} is a link that leaves the skill's folder")
            if path == real and path.is_dir():
                continue
            if not real.is_file() or not name.isprintable():
                raise InvalidInput(f"{name!r} is not a regular file with a printable name")
            if (room := room - real.stat().st_size) < 0 or len(files) == MAX_FILES:
                raise InvalidInput(f"it is over the limit of {MAX_FILES} files or {MAX_BYTES // 2**20} MiB")
            if found := disk.read(real, MAX_BYTES):
                files[name] = File(found[0], bool(found[1].st_mode & 0o100))
    return files


def is_script(name: str, file: File) -> bool:
    return file.executable or file.data.startswith(b"#!") or Path(name).suffix.lower() in _SCRIPT_SUFFIXES


def scan(files: Files) -> list[str]:
    """Lists what a person should look at before trusting these files. No finding is no proof of anything."""
    findings = []
    for name, file in files.items():
        if (text := file.text) is None:
            findings += [f"{name} is a program that cannot be read as text"] * is_script(name, file)
            continue
        if signs := suspicion(text):
            findings.append(f"{name} has {signs}")
        for pattern, what in _WARNING_SIGNS.items():
            if match := pattern.search(text):
                findings.append(f"{name} {what} (line {text.count(chr(10), 0, match.start()) + 1})")
    return findings


def record_in(folder: Path) -> Record | None:
    try:
        return msgspec.json.decode(found[0], type=Record) if (found := disk.read(folder / RECORD)) else None
    except msgspec.DecodeError:
        raise HermesError(f"{folder / RECORD} is damaged. Remove the skill and install it again.") from None


def merged(base: Files, ours: Files, theirs: Files) -> tuple[Files, list[str]]:
    """Merges both sides' changes, and names the files where they collide, which get the source's version."""
    result, conflicts = {}, []
    for name in sorted({*base, *ours, *theirs}):
        old, mine, new = base.get(name), ours.get(name), theirs.get(name)
        if new == old:
            new = mine
        elif mine not in (old, new):
            try:
                new = _merged_file(old, mine, new)
            except (merging.Conflict, UnicodeError):
                conflicts.append(name)
        if new:
            result[name] = new
    return result, conflicts


def _merged_file(old: File | None, mine: File | None, new: File | None) -> File:
    if not (old and mine and new):
        raise merging.Conflict
    text = merging.merge(old.data.decode(), new.data.decode(), mine.data.decode())
    return File(text.encode(), mine.executable if new.executable == old.executable else new.executable)


def install(folder: Path, files: Files, record: Record) -> Path | None:
    """Installs a skill so that no session sees half of it. Returns where the folder that it replaces is kept."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    source = msgspec.structs.replace(record.source, place=_CREDENTIALS.sub(r"\1", record.source.place))
    with tempfile.TemporaryDirectory(prefix=".new-", dir=folder.parent) as scratch:
        staged = Path(scratch, folder.name)
        for name, file in {**files, RECORD: File(msgspec.json.encode(Record(source, record.files)))}.items():
            disk.write(staged / name, file.data, 0o755 if file.executable else None)
        kept = archive(folder) if os.path.lexists(folder) else None
        staged.rename(folder)
    return kept


def archive(folder: Path) -> Path:
    """Moves a skill into a hidden folder, where none is looked for, and returns its new place."""
    (removed := folder.parent / ".removed").mkdir(exist_ok=True)
    return Path(shutil.move(folder, tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-"), dir=removed)))
