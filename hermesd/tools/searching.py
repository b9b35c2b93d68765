"""search_files, on ripgrep."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import AsyncGenerator, Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal

import anyio
from anyio import to_thread
from msgspec import Meta

from hermesd.core.entries import CallView
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.core.text import count, one_line
from hermesd.execution.ripgrep import find_ripgrep
from hermesd.policy.gate import Effect, Reads
from hermesd.policy.paths import is_secret
from hermesd.tools.reading import missing
from hermesd.tools.tool import Call, Host, Outcome, Tool, resolve, shown

_TIMEOUT_S = 30
_MAX_LINE_CHARS = 300
_MAX_PATTERN_CHARS = 10_000
_MAX_NAMED = 10
_CHUNK_BYTES = 16 * 1024  # what is handled between two turns of the event loop
_TOKEN = re.compile(r"\*\*+/?|\{[^{}]*\}|\[[^\[\]]+\]|.", re.DOTALL)
_LINE_NUMBER = re.compile(r"(\d+)([:-])")


class SearchFiles(Tool, frozen=True):
    """Search saved files, skipping ignored ones. With target "content", pattern is a regular expression. With target
    "files", it is a glob such as *.py or src/**, and the result is a list of paths."""

    name = "search_files"
    pattern: str
    target: Literal["content", "files"] = "content"
    path: Annotated[str, Meta(description="Folder or file; default: the working directory")] = "."
    file_glob: str | None = None
    limit: Annotated[int, Meta(ge=1, description="Default 50")] = 50
    offset: Annotated[int, Meta(ge=0, description="Results to skip")] = 0
    context: Annotated[int, Meta(ge=0, le=50, description="Lines around each match")] = 0

    def __post_init__(self) -> None:
        if any("\0" in text or len(text) > _MAX_PATTERN_CHARS for text in (self.pattern, self.file_glob or "")):
            raise InvalidInput(f"A pattern or glob holds no NUL, and at most {_MAX_PATTERN_CHARS:,} characters.")

    def view(self, cwd: Path) -> CallView:
        where = "" if self.path in (".", "") else f" in {shown(cwd, resolve(cwd, self.path))}"
        return CallView(
            f"{'Find' if self.target == 'files' else 'Search for'} {one_line(self.pattern, 80)}{where}", "search"
        )

    async def effect(self, host: Host) -> Effect:
        return Reads((resolve(host.cwd, self.path or "."),))

    async def run(self, call: Call) -> Outcome:
        host, root = call.host, resolve(call.host.cwd, self.path or ".")
        if not os.path.exists(root):
            raise await to_thread.run_sync(missing, root)
        if not (root.is_dir() or root.is_file()):
            raise HermesError(f"{root} is a pipe, socket or device, and cannot be searched.")
        page = _Page(self, host, root, call.limit_chars - 600)
        with anyio.move_on_after(_TIMEOUT_S) as deadline:
            async with contextlib.aclosing(self._output(root, host.env)) as batches:
                async for batch in batches:
                    if not all(page.take(record) for record in batch):
                        break
        rows = page.rows
        if page.more or deadline.cancelled_caught:
            rows.append(
                f"[More follow: continue with offset={page.found}.]" if page.more else "[Timed out: narrow it.]"
            )
        elif not rows:
            rows.append(f"There are only {count(page.found, 'result')}." if page.found else "No matches.")
        if page.withheld:
            rows.append(f"[Also in files that need read_file and consent: {', '.join(page.withheld)}]")
        if unsaved := [shown(host.cwd, path) for path in await host.files.unsaved_paths() if path.is_relative_to(root)]:
            rows.append(f"[Their unsaved changes were not searched: {', '.join(unsaved[:_MAX_NAMED])}]")
        return Outcome("\n".join(rows))

    def _options(self) -> list[str]:
        # Sorted, so that pages of results follow one another.
        options = ["--no-config", "--no-require-git", "--no-messages", "--hidden", "--glob=!.git", "--sort=path"]
        # Unlike --glob, a type never overrides ignore files. It matches names only, so it is just a short cut.
        if self.file_glob and re.fullmatch(r"\*\.\w+", self.file_glob):
            options += [f"--type-add=wanted:{self.file_glob}", "--type=wanted"]
        if self.target == "files":
            return [*options, "--files", "--null"]
        options += ["--null", "--with-filename", "--line-number", "--no-heading", "--no-context-separator", "--crlf"]
        options += [f"--max-columns={_MAX_LINE_CHARS}", "--max-columns-preview", f"--context={self.context}"]
        multiline = "\\n" in self.pattern or "\n" in self.pattern
        return [*options, f"--regexp={self.pattern}", *(["--multiline"] if multiline else [])]

    async def _output(self, root: Path, env: Mapping[str, str]) -> AsyncGenerator[list[str], None]:
        """Batches of ripgrep's records: a path, and for content a NUL and a numbered line."""
        command, end = (
            [find_ripgrep(env), *self._options(), "--", str(root)],
            b"\0" if self.target == "files" else b"\n",
        )
        with tempfile.TemporaryFile() as errors:
            async with await anyio.open_process(command, stdin=subprocess.DEVNULL, stderr=errors, env=env) as rg:
                assert rg.stdout
                rest = b""
                try:
                    while True:
                        *records, rest = (rest + await rg.stdout.receive(_CHUNK_BYTES)).split(end)
                        yield [record.decode(errors="replace") for record in records]
                        await anyio.lowlevel.checkpoint()
                except anyio.EndOfStream:
                    await rg.wait()
                finally:
                    if rg.returncode is None:
                        with contextlib.suppress(ProcessLookupError):
                            rg.kill()
            errors.seek(0)
            if rg.returncode == 2 and (problem := errors.read(1000).decode(errors="replace").strip()):
                raise HermesError(
                    f"The search failed: {problem}\nEscape any of ()[]{{}}.*+?|^$\\ that is meant as text."
                )


class _Page:
    """Picks one page of results out of ripgrep's records."""

    def __init__(self, search: SearchFiles, host: Host, root: Path, room_chars: int) -> None:
        self.rows: list[str] = []
        self.withheld: list[str] = []
        self.found = 0
        self.more = False
        self._search, self._host, self._root, self._room_chars = search, host, root, room_chars
        self._bases = [f"{base}/".replace("//", "/") for base in (host.cwd, root)]
        globs = [search.file_glob] if search.file_glob else []
        if search.target == "files" and search.pattern:
            globs.append(search.pattern if re.search(r"[*?\[{/!]", search.pattern) else f"*{search.pattern}*")
        self._wanted = [_matcher(glob) for glob in globs]
        self._file, self._is_wanted = "", False
        self._last_match: int | None = None  # the line of this file's last match on the page
        self._leading: list[str] = []  # context that belongs to a match still to come

    def take(self, record: str) -> bool:
        """False once the page is full."""
        search, (file, _, line) = self._search, record.partition("\0")
        numbered = _LINE_NUMBER.match(line)
        if search.target == "content" and not numbered:
            return True  # A remark about a binary file.
        if file != self._file:
            self._file, self._is_wanted, self._last_match, self._leading = file, self._admits(file), None, []
        if not self._is_wanted:
            return True
        row = file.removeprefix(self._bases[0]) + (numbered[2] + line.rstrip("\r") if numbered else "")
        if numbered and numbered[2] == "-":
            if self._last_match is not None and int(numbered[1]) <= self._last_match + search.context:
                self._add([row])
            else:
                self._leading = [*self._leading, row][-search.context :]
            return True
        if self.found >= search.offset + search.limit or self._room_chars < 0:
            self.more = True
            return False
        self.found += 1
        if self.found > search.offset:
            self._add([*self._leading, row])
            self._last_match = int(numbered[1]) if numbered else None
        self._leading = []
        return True

    def _add(self, rows: list[str]) -> None:
        self.rows += rows
        self._room_chars -= sum(len(row) + 1 for row in rows)

    def _admits(self, file: str) -> bool:
        names = [file, *(file.removeprefix(base) for base in self._bases)]
        if not all(matches(names) for matches in self._wanted):
            return False
        if self._search.target == "content" and _is_private(Path(file), self._root, self._host):
            self.withheld = [*self.withheld, names[1]][:_MAX_NAMED]
            return False
        return True


def _is_private(path: Path, root: Path, host: Host) -> bool:
    state = host.territory.state
    return (is_secret(path) and not is_secret(root)) or (path.is_relative_to(state) and not root.is_relative_to(state))


def _matcher(glob: str) -> Callable[[list[str]], bool]:
    """Tests a file by its several names. As in ignore files, a glob without a slash matches a name at any depth."""
    body = glob.removeprefix("!").removeprefix("./")

    def translate(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith("**"):
            return "(?:.*/)?" if token.endswith("/") else ".*"
        if token.startswith("{") and len(token) > 1:
            return f"(?:{'|'.join(_TOKEN.sub(translate, choice) for choice in token[1:-1].split(','))})"
        if token.startswith("[") and len(token) > 1:
            return token.replace("[!", "[^")
        return {"*": "[^/]*", "?": "[^/]"}.get(token, re.escape(token))

    try:
        pattern = re.compile(_TOKEN.sub(translate, body + "**" * body.endswith("/")), re.DOTALL)
    except re.error as error:
        raise HermesError(f"{glob!r} is not a valid glob: {error}.") from None

    def matches(names: list[str]) -> bool:
        tried = names if body.startswith("/") else names[1:] if "/" in body else [names[0].rpartition("/")[2]]
        return any(map(pattern.fullmatch, tried)) != glob.startswith("!")

    return matches
