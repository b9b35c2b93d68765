"""One run of the import: its two homes, what it reports, and what earlier runs imported."""

import hashlib
from pathlib import Path
from typing import Any

from hermesd.cli.output import say
from hermesd.core.errors import InvalidInput
from hermesd.workspace import disk
from hermesd.workspace.content import Content
from hermesd.workspace.lines import to_lf


class ImportJob:
    def __init__(self, source: Path, home: Path, *, dry_run: bool) -> None:
        self.source = source
        self.home = home
        self.dry_run = dry_run
        self.imported = 0
        self.settings: dict[str, Any] = {}  # config.yaml, once it has been read
        self.section = ""  # printed only once there is something to put under it
        # So that what the user has since changed or deleted does not come back.
        self._record = home / "imported-from-hermes"
        self._earlier = set(read_text(self._record).split())

    def is_recorded(self, *identity: str) -> bool:
        return _digest(identity) in self._earlier

    def record(self, *identity: str) -> None:
        self._earlier.add(digest := _digest(identity))
        if not self.dry_run:
            with self._record.open("a") as record:
                record.write(f"{digest}\n")

    def say(self, text: str, **style: Any) -> None:
        if self.section:
            say(self.section, bold=True)
            self.section = ""
        say(f"  {text}", **style)

    def done(self, what: str) -> None:
        self.imported += 1
        self.say(f"{'would import' if self.dry_run else 'imported'} {what}", fg="green")

    def skip(self, what: str, why: str) -> None:
        self.say(f"skipped {what}: {why.rstrip('.')}")

    def advise(self, text: str) -> None:
        self.say(f"note: {text}", fg="yellow")


def read_text(path: Path) -> str:
    """Reads a text file, with LF endings. A missing one is empty."""
    text = Content.decode(found[0]).text if (found := disk.read(path)) else ""
    if text is None:
        raise InvalidInput(f"{path} is not text. Save it as UTF-8.")
    return to_lf(text)


def table(value: object) -> dict[str, Any]:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    """Reads a value as a list. People write one item where a list is meant."""
    return value if isinstance(value, list) else [value] if value else []


def _digest(identity: tuple[str, ...]) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]
