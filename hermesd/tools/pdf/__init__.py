"""Reads a PDF by page, for read_file."""

import contextlib
import signal
import sys
from pathlib import Path

import anyio
import msgspec

from hermesd.agent import Outcome
from hermesd.core.entries import Image
from hermesd.core.errors import HermesError
from hermesd.core.text import count, one_line, parse_json

MARK = b"%PDF-"
_MAX_PAGES = 500


class _Document(msgspec.Struct):
    pages: int | None = None  # None if it cannot be opened
    locked: bool = False


class _Page(msgspec.Struct):
    text: str = ""
    chars: int = 0  # before the text was cut
    images: int = 0
    picture: str = ""
    damaged: bool = False


def is_pdf(path: Path) -> bool:
    """Looks for the mark, which readers accept anywhere in the first kilobyte. Blocking."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return MARK in file.read(1024)
    return False


async def read(path: Path, first: int, limit: int, limit_chars: int) -> Outcome:
    room = limit_chars - 500
    command = [sys.executable, "-P", str(Path(__file__).with_name("reader.py")), str(path)]
    done = await anyio.run_process([*command, *map(str, (first, min(limit, _MAX_PAGES), room))], check=False)
    said = one_line(done.stderr.decode(errors="replace").strip().rpartition("\n")[2], 150)
    fault = "took too long" if done.returncode == -signal.SIGALRM else f"failed ({said or 'it crashed'})"
    if not (lines := [parse_json(line) for line in done.stdout.split(b"\n")[:-1]]):
        raise HermesError(f"{path.name} was not read, since the PDF library {fault}.")
    document = msgspec.convert(lines[0], _Document)
    if document.locked:
        raise HermesError(f"{path.name} is encrypted, and needs a password. Ask the user for an unlocked copy.")
    if document.pages is None:
        raise HermesError(f"{path.name} is a damaged or incomplete PDF, and cannot be opened.")
    if first > document.pages:
        raise HermesError(f"offset is {first}, but this PDF has only {count(document.pages, 'page')}.")
    pages, rows = msgspec.convert(lines[1:], list[_Page]), list[str]()
    for number, page in enumerate(pages, first):
        row = "\n".join(filter(None, [f"[Page {number}]", page.text, *_remarks(page, number)]))
        if rows and (len(row) > room or len(page.text) < page.chars):
            break
        room -= len(row) + 1
        rows.append(row)
    last, stuck = first + len(rows) - 1, done.returncode != 0 and len(rows) == len(pages)
    if stuck and last < document.pages:
        skip = f" Skip it with offset={last + 2}." if last + 1 < document.pages else ""
        rows.append(f"[Page {last + 1} of {document.pages} was not read, since the PDF library {fault}.{skip}]")
    else:
        more = f" Continue with offset={last + 1}." if last < document.pages else ""
        rows.append(f"[Pages {first}-{last} of {document.pages}.{more}]")
    images = tuple(Image("image/png", page.picture) for page in pages if page.picture)
    return Outcome("\n".join(rows), ok=bool(pages), images=images)


def _remarks(page: _Page, number: int) -> list[str]:
    if page.damaged:
        return ["[It is damaged, and cannot be read.]"]
    remarks = []
    if cut := page.chars - len(page.text):
        remarks.append(f"[Its last {cut:,} characters do not fit in a result. Extract them with a command.]")
    if page.images or not page.chars:
        what = f"It also has {count(page.images, 'image')}." if page.chars else "It has no text, and may be a scan."
        alone = f"To see it, read it alone, with offset={number} and limit=1."
        remarks.append(f"[{what} {'A picture of it follows.' if page.picture else alone}]")
    return remarks
