"""Reads a language server's answers."""

from collections.abc import Iterator
from pathlib import Path

from hermesd.core.errors import HermesError
from hermesd.core.text import Json
from hermesd.languages.positions import Position, path_of


def outline(symbols: list[Json], indent: str) -> Iterator[str]:
    from lsprotocol.types import SymbolKind

    kinds = {kind.value: kind.name.lower() for kind in SymbolKind}
    for symbol in symbols:
        place = symbol.get("selectionRange") or symbol["location"]["range"]
        yield f"{indent}{kinds.get(symbol['kind'], 'symbol')} {symbol['name']}, line {place['start']['line'] + 1}"
        yield from outline(symbol.get("children") or [], indent + "  ")


def edits_by_path(edit: Json | None) -> dict[Path, list[tuple[Position, Position, str]]]:
    documents = (edit or {}).get("documentChanges") or []
    if any("kind" in document for document in documents):
        raise HermesError("This rename would also move or create files. Make it with patch instead.")
    pairs = [(d["textDocument"]["uri"], d["edits"]) for d in documents] or ((edit or {}).get("changes") or {}).items()
    found: dict[Path, list[tuple[Position, Position, str]]] = {}
    for uri, edits in pairs:
        if not (path := path_of(uri)):
            raise HermesError(f"This rename would change {uri}, which is not a file.")
        for item in edits:
            start, end = ((item["range"][side]["line"], item["range"][side]["character"]) for side in ("start", "end"))
            found.setdefault(path, []).append((start, end, item["newText"]))
    return found
