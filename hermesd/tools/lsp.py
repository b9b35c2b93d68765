"""language_server: navigation, diagnostics and renames, from the project's own servers."""

import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import anyio
from msgspec import Meta

from hermesd.agent import Call, Outcome, Tool, Turn, resolve, shown
from hermesd.agent.checks import servers_for, unsaved_beside
from hermesd.core.entries import CallView, Location
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.core.text import Json, scrub
from hermesd.languages import problems, replies
from hermesd.languages.pool import MAX_SHOWN_CHARS
from hermesd.languages.positions import Positions, path_of, units
from hermesd.policy.gate import Edits, Effect, Reads
from hermesd.tools.file_edits import open_to_edit, text_of
from hermesd.tools.read_file import missing
from hermesd.workspace.lines import split
from hermesd.workspace.proposal import Change, Proposal

if TYPE_CHECKING:
    from hermesd.languages.server import Server

_TIMEOUT_S = 60
_MAX_PLACES = 100
_METHODS = {"symbols": "documentSymbol"}


class LanguageServerTool(Tool, frozen=True):
    """Ask the project's language server about code: a symbol's definition, references or type (hover), a file's
    symbols or diagnostics, or rename a symbol in every file. Point at a symbol with path, line and symbol."""

    name = "language_server"
    listed = False
    action: Literal["definition", "references", "hover", "symbols", "diagnostics", "rename"]
    path: str
    line: Annotated[int, Meta(ge=1, description="From 1; default: where the symbol first occurs")] | None = None
    symbol: Annotated[str, Meta(description="The name as written on that line")] | None = None
    new_name: str | None = None

    def __post_init__(self) -> None:
        if self.action not in ("symbols", "diagnostics") and not self.symbol:
            raise InvalidInput(f"{self.action} needs `symbol`.")
        if self.action == "rename" and not self.new_name:
            raise InvalidInput("rename needs `new_name`.")

    def view(self, cwd: Path) -> CallView:
        path = resolve(cwd, self.path)
        locations = (Location(str(path), self.line),)
        if self.action == "rename":
            return CallView(f"Rename {self.symbol} to {self.new_name}", "edit", locations)
        return CallView(f"Look up {self.action}: {self.symbol or shown(cwd, path)}", "search", locations)

    async def effect(self, turn: Turn) -> Effect:
        return Edits(()) if self.action == "rename" else Reads((resolve(turn.cwd, self.path),))

    async def run(self, call: Call) -> Outcome | Proposal:
        turn, path = call.turn, resolve(call.turn.cwd, self.path)
        if not (specs := await servers_for(turn, path)):
            raise HermesError(f"No language server is available for {self.path}. Use search_files and patch.")
        texts = {**await unsaved_beside(turn, [path]), path: await _text(turn, path)}
        if len(texts[path]) > MAX_SHOWN_CHARS:
            raise HermesError(f"{self.path} is too large for a language server. Use search_files and patch.")
        pool, root = turn.session.services.languages, turn.territory.root_of(path)
        servers = [await pool.server(spec, root, turn.env) for spec in specs]
        try:
            with anyio.fail_after(_TIMEOUT_S):
                if self.action == "diagnostics":
                    return await _diagnostics(servers, path, texts)
                return await self._ask(turn, await self._best_server(servers), path, texts)
        except TimeoutError:
            raise HermesError(f"The language server gave no answer in {_TIMEOUT_S} s; it may be indexing.") from None
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise HermesError(f"The language server's answer was malformed: {error!r}.") from None

    async def _best_server(self, servers: list["Server"]) -> "Server":
        able, failure = [], None
        for server in servers:
            try:
                await server.ready()
            except HermesError as error:
                failure = error
                continue
            if server.offers(_METHODS.get(self.action, self.action)):
                able.append(server)
                # A linter offers hover too, but only for its own rule codes.
                if server.offers("definition"):
                    return server
        if not able:
            raise failure or HermesError(f"No language server for this file offers {self.action}.")
        return able[0]

    async def _ask(self, turn: Turn, server: "Server", path: Path, texts: dict[Path, str]) -> Outcome | Proposal:
        params: Json = {"textDocument": {"uri": path.as_uri()}}
        if self.action != "symbols":
            params["position"] = self._position(split(texts[path]), server.encoding)
        if self.action == "rename":
            return await self._rename(turn, server, params, texts)
        if self.action == "references":
            params["context"] = {"includeDeclaration": True}
        async with server.showing(texts):
            reply = await server.request(f"textDocument/{_METHODS.get(self.action, self.action)}", **params)
        if not reply:
            return Outcome("The language server found nothing.")
        if self.action == "hover":
            parts = reply["contents"] if isinstance(reply["contents"], list) else [reply["contents"]]
            return Outcome(scrub("\n".join(part if isinstance(part, str) else part["value"] for part in parts)))
        if self.action == "symbols":
            return Outcome(scrub("\n".join(replies.outline(reply, ""))))
        return Outcome(await _places(turn, reply if isinstance(reply, list) else [reply]))

    async def _rename(self, turn: Turn, server: "Server", params: Json, texts: dict[Path, str]) -> Proposal:
        # The ranges must refer to the text that the user sees, so ask until the server has seen every file it names.
        while True:
            async with server.showing(texts):
                reply = await server.request("textDocument/rename", **params, newName=self.new_name)
            if not (edits := replies.edits_by_path(reply)):
                raise HermesError(f"The language server cannot rename {self.symbol} there.")
            views = {path: await open_to_edit(turn, path) for path in edits}
            now = {path: text_of(view.content, path) for path, view in views.items() if view.content}
            if now.items() <= texts.items():
                break
            texts |= now
        changes = []
        for path, view in views.items():
            if view.content is None:
                raise missing(path)
            result = view.content.with_text(Positions(texts[path], server.encoding).edited(edits[path]))
            changes.append(Change(path, view.real, view.content, result))
        return Proposal(changes)

    def _position(self, lines: list[str], encoding: str) -> Json:
        if self.line and self.line > len(lines):
            raise HermesError(f"line is {self.line}, but the file has only {len(lines)} lines.")
        *owners, name = re.split(r"\.|::", self.symbol or "")
        # In `size = box.size`, the symbol `box.size` means the second.
        for prefix in dict.fromkeys((f"{re.escape(owners[-1])}(?:\\.|::)" if owners else "", "")):
            pattern = re.compile(rf"(?<!\w){prefix}({re.escape(name)})(?!\w)")
            for number in [self.line - 1] if self.line else range(len(lines)):
                if found := pattern.search(lines[number]):
                    return {"line": number, "character": units(lines[number][: found.start(1)], encoding)}
        where = f"on line {self.line}, which is: {lines[self.line - 1][:200].rstrip()}" if self.line else "in the file."
        raise HermesError(f"{self.symbol} is not {where}")


async def _text(turn: Turn, path: Path) -> str:
    view = await turn.files.open(path)
    if view.content is None:
        raise missing(path)
    return text_of(view.content, path)


async def _diagnostics(servers: list["Server"], path: Path, texts: dict[Path, str]) -> Outcome:
    found, failures = [], []
    for server in servers:
        try:
            async with server.showing(texts):
                found += await server.problems(path)
        except HermesError as error:
            failures.append(f"[Not checked: {error}]")
    listing = problems.listing(sorted(found, key=lambda problem: problem.line))
    answered = len(failures) < len(servers)
    return Outcome("\n".join([listing or "No errors or warnings."] * answered + failures), answered)


async def _places(turn: Turn, locations: list[Json]) -> str:
    rows: list[str] = []
    files: dict[Path, Positions] = {}
    for location in locations[:_MAX_PLACES]:
        uri = location.get("uri") or location["targetUri"]
        number = (location.get("range") or location["targetSelectionRange"])["start"]["line"]
        path = path_of(uri)
        # Text from outside the workspace has to come through read_file and the gate.
        if path and path not in files and not turn.territory.protection(path):
            with contextlib.suppress(HermesError):
                files[path] = Positions(await _text(turn, path), "utf-32")
        line = files[path].line(number).strip()[:200] if path in files else ""
        rows.append(f"{shown(turn.cwd, path) if path else uri}:{number + 1}: {line}")
    return "\n".join(rows) + (f"\n[and {len(locations) - len(rows)} more]" if len(locations) > len(rows) else "")
