"""Completes commands, their arguments and paths; and finds the files that a message mentions with @."""

import contextlib
import os
import re
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from hermesd.chat.text import escaped

_WORD = r"(?:\\ |\S)"  # A backslash keeps a space in a path.
_MAX_PATHS = 200
_LIST_FILES = ("rg", "--no-config", "--files")
_LISTING_TIMEOUT_S = 2
_LISTING_FRESH_S = 10


def mentioned_files(text: str) -> list[str]:
    """Gives the URI of each @path that exists."""
    found: dict[Path, None] = {}
    for word in re.findall(rf"(?<![^\s(])@({_WORD}+)", text):
        names = (os.path.expanduser(name.replace("\\ ", " ")) for name in (word, word.rstrip(".,;:!?)")))
        if name := next(filter(os.path.exists, names), None):
            found[Path(os.path.abspath(name))] = None
    return [path.as_uri() for path in found]


class Completions(Completer):
    """Offers commands and @paths while the user types, and completes any other word as a path on Tab."""

    def __init__(self, commands: Callable[[], dict[str, str]], arguments: Callable[[str], list[str]]) -> None:
        self._commands = commands
        self._arguments = arguments
        self._files: list[str] = []
        self._listed_at = -float("inf")

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        line = document.text_before_cursor
        word = re.findall(rf"{_WORD}*$", line[-1000:])[0]
        found: dict[str, str] = {}
        if re.fullmatch(r"/[\w:.-]*", line):
            found = {f"/{name}": about for name, about in self._commands().items() if f"/{name}".startswith(word)}
        elif typed := re.fullmatch(r"/(\S+) +\S*", line):
            found = {value: "" for value in self._arguments(typed[1]) if value.startswith(word)}
        if not found and (word.startswith("@") or (word and complete_event.completion_requested)):
            lead = "@" * word.startswith("@")
            paths = self._paths(word.removeprefix(lead).replace("\\ ", " "), anywhere=bool(lead))
            found = {lead + path.replace(" ", "\\ "): "" for path in paths[:_MAX_PATHS] if path.isprintable()}
        for name, about in found.items():
            text = f"./{name}" if name.startswith("!") else name  # A file's name must not become a command.
            yield Completion(text, -len(word), display=escaped(text), display_meta=escaped(about))

    def _paths(self, start: str, *, anywhere: bool) -> list[str]:
        """Lists the entries of the folder that is being typed, and then the project's files with this in their path."""
        folder = start.removesuffix(name := start.rpartition("/")[2])
        entries = PathCompleter(expanduser=True).get_completions(Document(start), CompleteEvent())
        near = [folder + entry.display_text for entry in entries if name or not entry.display_text.startswith(".")]
        wanted = start.lower()
        far = [path for path in self._project_files() if wanted in path.lower()] if anywhere and name[1:] else []
        far.sort(key=lambda path: (wanted not in os.path.basename(path).lower(), len(path)))
        return list(dict.fromkeys([*near, *far]))

    def _project_files(self) -> list[str]:
        if time.monotonic() - self._listed_at > _LISTING_FRESH_S:
            # ripgrep is installed beside hermesd, in a folder that may not be on PATH.
            env = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])}
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                done = subprocess.run(_LIST_FILES, input=b"", capture_output=True, timeout=_LISTING_TIMEOUT_S, env=env)
                self._files = os.fsdecode(done.stdout).splitlines()
            self._listed_at = time.monotonic()
        return self._files
