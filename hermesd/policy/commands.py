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
from hermesd.policy.paths import Territory, is_secret
from hermesd.policy.shell import Segment, Word

MAX_PATHS = 5000
_MAX_FOLDERS = 16
# A grant for one of these covers other tests or files too, though no other options.
_RUNNERS = re.compile(
    r"((uv|poetry) run )?(\S*/)?(python[\d.]* -m )?(pytest|unittest|mypy|ruff check)"
    r"|cargo (test|check|build|clippy)|go (test|vet|build)|(npm|pnpm|yarn) test|(npx )?(jest|vitest run|eslint)"
)
# These take a program, settings or a place to write as their next word, which must not vary.
_STEERING_OPTION = re.compile(
    r"^@|^-\w*[pcoW]$|^-.*(exec|tool|config|shell|script|temp|ini|flags|plugin|require|runner|setup|report|format"
    r"|out|dir|file|path|xml|log|pdbcls)"
)
# These change what the commands after them mean.
_STATEFUL = frozenset({
    ".", "source", "eval", "exec", "builtin", "command", "cd", "pushd", "popd", "set", "shopt", "alias", "hash",
    "enable", "trap", "read", "printf", "mapfile", "readarray", "let", "getopts", "umask",
})  # fmt: skip


class Analysis(Struct, frozen=True):
    read_only: bool
    danger: str | None
    protected: str | None  # why a path that it names needs consent
    subjects: tuple[str, ...]  # the grants that together would cover it
    secret: str | None = None  # the same, where that path is a secrets file in the workspace


class _Reach:
    """The paths that a command could touch, as far as its words tell."""

    def __init__(self, cwd: Path, territory: Territory, user_home: str) -> None:
        self.folders = [cwd]  # where it may be by now
        self.paths = {cwd: None}
        self.swept: dict[tuple[Path, bool], None] = {}  # folders read whole, and whether with their hidden files
        self.certain = True  # False where the words could come to mean something else
        self._room = MAX_PATHS
        self._territory = territory
        self._user_home = user_home

    @property
    def overflowed(self) -> bool:
        return self._room < 0

    def follow(self, segment: Segment, *, piped: bool) -> None:
        program, *arguments = [word.text for word in segment.words] or [""]
        pattern = readonly.pattern_position(program, arguments)
        words = [
            word
            for position, word in enumerate(segment.words[1:])
            if word.glob or not (program in readonly.PATHLESS or position == pattern)
        ]
        named = [path for word in words for path in self.name(word)]
        if program == "cd":
            # Whether a cd has happened, or has been undone by a subshell, is not tracked: every outcome is judged.
            folders = list(dict.fromkeys([*self.folders, *named, *(Path(os.path.normpath(path)) for path in named)]))
            self.certain &= len(folders) <= _MAX_FOLDERS
            self.folders = folders[:_MAX_FOLDERS]
            self.paths |= dict.fromkeys(self.folders)
        elif program == "git":
            self.certain &= not any(map(_is_bare_repository, self.folders))
        elif readonly.reads_whole_folders(program, arguments):
            swept = [path for path in named if os.path.isdir(path)]
            self.certain &= program != "diff" or not swept  # It follows the links in a folder.
            if program != "diff" and not (program == "rg" and piped) and not readonly.names_target(program, arguments):
                swept += self.folders
            hidden = program != "rg" or readonly.has_option(
                arguments, "u.gt", ("hidden", "unrestricted", "glob", "iglob", "type", "ignore-file")
            )
            self.swept |= dict.fromkeys((folder, hidden) for folder in swept)

    def name(self, word: Word) -> list[Path]:
        paths: list[Path] = []
        for text in self._readings(word.text):
            for folder in self.folders:
                if not self.overflowed:
                    self._room -= 1
                    paths += [folder / text, *(self._matches(text, folder) if word.glob else ())]
        self.paths |= dict.fromkeys(paths)
        return paths

    def _readings(self, text: str) -> Iterator[str]:
        """Everything in a word that could be taken as a path."""
        candidates = {text, text.partition("=")[2], text.rpartition(":")[2], text.removeprefix("@")}
        if re.match(r"-\w", text):
            # The value may follow any of several bundled options.
            candidates |= {text[n:] for n in range(2, min(len(text), 64)) if re.fullmatch(r"-\w+", text[:n])}
        for candidate in sorted(candidates):
            if candidate not in ("", "/dev/null") and "\0" not in candidate and len(candidate) < 4096:
                yield candidate
                if home := re.match(r"(~|\$HOME|\$\{HOME\})(?=/|$)", candidate):
                    yield self._user_home + candidate[home.end() :]

    def _matches(self, pattern: str, folder: Path) -> list[Path]:
        """One level at a time, so that no pattern can walk the whole disk."""
        found = [folder]
        for part in Path(pattern).parts:
            if not re.search(r"[*?\[]", part):
                found = [path / part for path in found]
                continue
            loose = re.sub(r"\[.*\]|\[", "*", part)  # Bash knows more kinds of set than Python does.
            dots = [".."] if re.fullmatch(r"\.[.*?]+|\.\**\[.*\]\**", part) else []  # Before 5.2, .* matches ..
            names = (path / name for path in found for name in (*dots, *glob.glob(loose, root_dir=path)))
            found = list(islice(names, max(self._room + 1, 0)))
            self._room -= len(found)
            # A file called --output=x becomes an option when a pattern matches it.
            self.certain &= not any(pattern.startswith(part) and path.name.startswith("-") for path in found)
        return found

    def concerns(self) -> tuple[str | None, str | None]:
        """Why it needs consent, and why it would even in a sandbox."""
        if self.overflowed:
            return f"it names more than {MAX_PATHS:,} paths, which is too many to check", None
        territory = self._territory
        reasons = {path: f"it names {path}, and {why}" for path in self.paths if (why := territory.protection(path))}
        reals = ((Path(os.path.realpath(path)), reason) for path, reason in reasons.items())
        secrets = (
            reason
            for real, reason in reals
            if is_secret(real) and os.path.exists(real) and real.is_relative_to(territory.root_of(real))
        )
        sweeps = (
            f"it reads all of {folder}, which may hold secrets (search_files leaves those out)"
            for folder, hidden in self.swept
            if territory.hides_protected(folder, hidden=hidden)
        )
        return next(iter(reasons.values()), None) or next(sweeps, None), next(secrets, None)


def analyse(command: str, cwd: Path, territory: Territory, user_home: str) -> Analysis:
    script = shell.parse(command)
    reach = _Reach(cwd, territory, user_home)
    for segment in script.segments:
        reach.follow(segment, piped=segment.fed and "<" not in command)
    redirected = (*script.reads, *script.writes)
    for word in redirected:
        reach.name(word)
    provable = script.understood and reach.certain and all(word.literal for word in redirected)
    acting = [segment for segment in script.segments if not readonly.is_read_only(segment)]
    parts = [*map(_subject, acting), *(f"> {_written(word)}" for word in script.writes)]
    separable = provable and len(reach.folders) == 1 and all(map(_stands_alone, acting))
    place = "" if cwd == territory.roots[0] else f" (in {os.path.relpath(cwd, territory.roots[0])})"
    subjects = tuple(subject + place for subject in dict.fromkeys(parts if separable else [command.strip(" \t\n")]))
    protected, secret = reach.concerns()
    return Analysis(provable and not parts, danger(command), protected, subjects, secret)


def _stands_alone(segment: Segment) -> bool:
    """A part can be granted singly only if it means the same wherever it stands, and leaves the others alone."""
    words = segment.words
    # The subject could not tell a pattern's quoted characters from its bare ones.
    plain = all(word.literal and not (word.glob and re.search(r"[^\w*?./-]", word.text)) for word in words)
    return plain and not segment.fed and bool(words) and words[0].text not in _STATEFUL


def _written(word: Word) -> str:
    return word.text if word.glob else shlex.quote(word.text)  # `rm *` is not `rm '*'`.


def _subject(segment: Segment) -> str:
    words = list(map(_written, segment.words))
    for length in range(min(len(words), 5), 0, -1):
        if _RUNNERS.fullmatch(" ".join(words[:length])) and not any(word.glob for word in segment.words):
            options = [word.text for word in segment.words[length:] if word.text.startswith(("-", "@"))]
            if not any(map(_STEERING_OPTION.search, options)):
                words = [*words[:length], *map(shlex.quote, options), "…"]
            break
    return " ".join((*segment.assignments, *words))


def _is_bare_repository(folder: Path) -> bool:
    """Git would obey a config file there, which is not under .git and so could have been edited unasked."""
    return any(os.path.exists(p / "HEAD") and not os.path.exists(p / ".git") for p in (folder, *folder.parents))
