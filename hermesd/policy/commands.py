"""What a whole command line amounts to: whether it only reads, what it touches, and which grants would cover it."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct

from hermesd.policy import readonly, shell
from hermesd.policy.danger import danger
from hermesd.policy.paths import Territory
from hermesd.policy.shell import Segment, Word

_MAX_GLOB_MATCHES = 2000
_MAX_FOLDERS = 16
# A grant for one of these covers other tests or files too, though no other options.
_RUNNERS = re.compile(
    r"((uv|poetry) run )?(\S*/)?(python[\d.]* -m )?(pytest|unittest|mypy|ruff check)"
    r"|cargo (test|check|build|clippy)|go (test|vet|build)|(npm|pnpm|yarn) test|(npx )?(jest|vitest run|eslint)"
)


class Analysis(Struct, frozen=True):
    read_only: bool
    danger: str | None
    protected: str | None  # why a path that it names needs consent
    subjects: tuple[str, ...]  # the grants that together would cover it


def analyse(command: str, cwd: Path, territory: Territory, user_home: str) -> Analysis:
    script = shell.parse(command)
    acting = [segment for segment in script.segments if not readonly.is_read_only(segment)]
    folders, paths, provable = [cwd], [cwd], script.understood
    for segment in script.segments:
        program, *arguments = [word.text for word in segment.words] or [""]
        if program in readonly.PATHLESS:
            continue
        named = [p for word in segment.words[1:] for folder in folders for p in _paths(word, folder, user_home)]
        paths += named
        if any(word.glob for word in segment.words):
            # A file called --output=x becomes an option when a pattern matches it.
            provable &= len(named) < _MAX_GLOB_MATCHES and not any(path.name.startswith("-") for path in named)
            provable &= program != "sed" or not segment.words[2:3] or not segment.words[2].glob
        if program == "cd":
            # Whether a cd has happened, or has been undone by a subshell, is not tracked: every outcome is judged.
            provable &= len(folders) + len(named) <= _MAX_FOLDERS
            folders = [*folders, *named, *(Path(os.path.normpath(path)) for path in named)][:_MAX_FOLDERS]
            folders = list(dict.fromkeys(folders))
            paths += folders
        elif program == "git":
            provable &= not any(map(_is_bare_repository, folders))
        elif readonly.reads_whole_folders(program, arguments):
            provable &= not _sweeps_up_secrets(segment, named, folders, territory)
    for word in (*script.reads, *script.writes):
        provable &= word.literal
        paths += [path for folder in folders for path in _paths(word, folder, user_home)]
    reasons = (f"it names {path}, and {why}" for path in dict.fromkeys(paths) if (why := territory.protection(path)))
    place = "" if cwd == territory.roots[0] else f" (in {os.path.relpath(cwd, territory.roots[0])})"
    # Parts can be granted singly only where each means the same wherever it stands.
    separable = provable and len(folders) == 1 and all(not s.fed and all(w.literal for w in s.words) for s in acting)
    parts = [*map(_subject, acting), *(f"> {shlex.quote(word.text)}" for word in script.writes)]
    subjects = tuple(subject + place for subject in dict.fromkeys(parts if separable else [command.strip()]))
    return Analysis(provable and not parts, danger(command), next(reasons, None), subjects)


def _subject(segment: Segment) -> str:
    # A pattern stays unquoted, since `rm *` is not `rm '*'`.
    words = [word.text if word.glob else shlex.quote(word.text) for word in segment.words]
    for length in range(min(len(words), 5), 0, -1):
        if _RUNNERS.fullmatch(" ".join(words[:length])) and not any(word.glob for word in segment.words):
            options = [word.text for word in segment.words[length:] if word.text.startswith("-")]
            # These take a program or settings as their next word, which must not vary.
            if not any(re.search(r"exec|tool|config|shell|script|basetemp|^-[pco]$", option) for option in options):
                words = [*words[:length], *map(shlex.quote, options), "…"]
            break
    return " ".join((*segment.assignments, *words))


def _paths(word: Word, folder: Path, user_home: str) -> Iterator[Path]:
    """Everything that the word could name, taken as a path."""
    text = re.sub(r"^\$(HOME\b|\{HOME\})", "~", word.text)
    if text == "/dev/null" or "\0" in text:
        return
    candidates = {text, text.partition("=")[2], text.rpartition(":")[2]}
    if re.match(r"-\w", text):
        # The value may follow any of several bundled options.
        candidates |= {text[n:] for n in range(2, min(len(text), 12)) if re.fullmatch(r"-\w+", text[:n])}
    for candidate in sorted(filter(None, candidates)):
        if candidate == "~" or candidate.startswith("~/"):
            candidate = user_home + candidate[1:]
        if len(candidate) < 4096:
            yield folder / candidate
            if word.glob:
                pattern = re.sub(r"\[.*\]", "*", candidate)  # Bash knows more kinds of set than Python does.
                yield from (folder / name for name in islice(glob.iglob(pattern, root_dir=folder), _MAX_GLOB_MATCHES))
                if re.search(r"(^|/)\.[*?\[]", candidate):
                    yield folder / re.sub(r"(^|/)\.[*?\[][^/]*", r"\1..", candidate)  # Before 5.2, .* matches ..


def _sweeps_up_secrets(segment: Segment, named: list[Path], folders: list[Path], territory: Territory) -> bool:
    program, *arguments = (word.text for word in segment.words)
    swept = [path for path in named if os.path.isdir(path)]
    # The first operand is the pattern, whatever it looks like; with no other, the current folder is read.
    operands = [argument for argument in arguments if not argument.startswith("-")][1:]
    has_target = any(os.path.exists(folder / name) for name in operands[-1:] for folder in folders)
    if program == "grep" or (program == "rg" and not segment.fed):
        swept += [] if has_target else folders
    hidden = program != "rg" or readonly.has_option(arguments, "u.gt", ("hidden", "unrestricted", "glob", "iglob"))
    return any(territory.hides_protected(folder, hidden=hidden) for folder in swept)


def _is_bare_repository(folder: Path) -> bool:
    """Git would obey a config file there, which is not under .git and so could have been edited unasked."""
    return any(os.path.exists(p / "HEAD") and not os.path.exists(p / ".git") for p in (folder, *folder.parents))
