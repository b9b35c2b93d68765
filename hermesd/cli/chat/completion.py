"""Completes commands, their arguments and paths; and finds the files that a message mentions with @."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from hermesd.cli.client import Json
from hermesd.cli.output import harmless
from hermesd.core.errors import HermesError
from hermesd.environments.ripgrep import find_ripgrep

_WORD = r"(?:\\ |\S)"  # A backslash keeps a space in a path.
_MAX_PATHS = 200
_LISTING_TIMEOUT_S = 2
_LISTING_FRESH_S = 10


def mentions(text: str) -> list[Json]:
    """A link for each @path that exists."""
    found: dict[Path, None] = {}
    for word in re.findall(rf"(?<![^\s(])@({_WORD}+)", text):
        names = (os.path.expanduser(name.replace("\\ ", " ")) for name in (word, word.rstrip(".,;:!?)")))
        if name := next(filter(os.path.exists, names), None):
            found[Path(os.path.abspath(name))] = None
    return [{"type": "resource_link", "uri": path.as_uri(), "name": path.name} for path in found]


class Completions(Completer):
    """Commands and @paths are offered while typing; any other word is completed as a path on Tab."""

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
        for text, about in found.items():
            yield Completion(text, -len(word), display=harmless(text), display_meta=harmless(about))

    def _paths(self, start: str, *, anywhere: bool) -> list[str]:
        """The entries of the folder that is being typed, and then the project's files with this in their path."""
        name = start.rpartition("/")[2]
        folder = start.removesuffix(name)
        try:
            with os.scandir(os.path.expanduser(folder or ".")) as entries:
                near = sorted(
                    folder + entry.name + "/" * entry.is_dir()
                    for entry in entries
                    if entry.name.startswith(name) and (name or not entry.name.startswith("."))
                )
        except (OSError, ValueError):
            near = []
        wanted = start.lower()
        far = [path for path in self._project_files() if wanted in path.lower()] if anywhere and name[1:] else []
        far.sort(key=lambda path: (wanted not in os.path.basename(path).lower(), len(path)))
        return list(dict.fromkeys([*near, *far]))

    def _project_files(self) -> list[str]:
        if time.monotonic() - self._listed_at > _LISTING_FRESH_S:
            try:
                command = [find_ripgrep(os.environ), "--no-config", "--files"]
                done = subprocess.run(
                    command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LISTING_TIMEOUT_S
                )
                self._files = os.fsdecode(done.stdout).splitlines()
            except (HermesError, OSError, subprocess.TimeoutExpired):
                self._files = []
            self._listed_at = time.monotonic()
        return self._files
