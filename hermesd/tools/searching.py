"""search_files, on ripgrep."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import AsyncGenerator, Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream
from msgspec import Meta

from hermesd.core.entries import CallView
from hermesd.core.errors import HermesError
from hermesd.core.text import one_line
from hermesd.execution.ripgrep import find_ripgrep
from hermesd.policy.gate import Effect, Reads
from hermesd.policy.paths import is_secret
from hermesd.tools.reading import missing
from hermesd.tools.tool import Call, Host, Outcome, Tool, resolve, shown

_TIMEOUT_S = 30
_MAX_LINE_CHARS = 300
_MAX_ROW_BYTES = 1024 * 1024
_TOKEN = re.compile(r"\*\*/?|\{[^{}]*\}|\[[^\[\]]+\]|.", re.DOTALL)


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

    def view(self, cwd: Path) -> CallView:
        where = "" if self.path in (".", "") else f" in {shown(cwd, resolve(cwd, self.path))}"
        return CallView(
            f"{'Find' if self.target == 'files' else 'Search for'} {one_line(self.pattern, 80)}{where}", "search"
        )

    async def effect(self, host: Host) -> Effect:
        return Reads((resolve(host.cwd, self.path or "."),))

    async def run(self, call: Call) -> Outcome:
        host, root = call.host, resolve(call.host.cwd, self.path or ".")
        if not root.exists():
            raise missing(root)
        if not (root.is_dir() or root.is_file()):
            raise HermesError(f"{root} is a pipe, socket or device, and cannot be searched.")
        wanted = [_matcher(glob) for glob in (self.file_glob, self.pattern if self.target == "files" else None) if glob]
        rows: list[str] = []
        withheld: set[str] = set()
        found, room, more = 0, call.limit_chars - 400, False
        with anyio.move_on_after(_TIMEOUT_S) as deadline:
            async with contextlib.aclosing(self._hits(root, host.env)) as hits:
                async for path, row, is_match in hits:
                    if not all(matches(path, root, host.cwd) for matches in wanted):
                        continue
                    if row and path != root and _is_private(path, root, host):
                        withheld.add(shown(host.cwd, path))
                        continue
                    if more := (is_match and found == self.offset + self.limit) or room < 0:
                        break
                    found += is_match
                    if found > self.offset or not self.offset:
                        rows.append(shown(host.cwd, path) + row)
                        room -= len(rows[-1]) + 1
        if more or deadline.cancelled_caught:
            rows.append(f"[More follow: continue with offset={found}.]" if more else "[Timed out: narrow the search.]")
        if withheld:
            rows.append(f"[Also in files that need read_file and consent: {', '.join(sorted(withheld)[:10])}]")
        return Outcome("\n".join(rows) or "No matches.")

    async def _hits(self, root: Path, env: Mapping[str, str]) -> AsyncGenerator[tuple[Path, str, bool], None]:
        """Each file or line: its path, what to show after the path, and whether it is a match rather than context."""
        # Sorted, so that pages of results follow one another.
        command = [find_ripgrep(env), "--no-config", "--no-require-git", "--hidden", "--glob=!.git", "--sort=path"]
        if self.target == "files":
            command += ["--files", "--null"]
        else:
            command += [
                "--null",
                "--with-filename",
                "--line-number",
                "--no-heading",
                "--no-context-separator",
                "--crlf",
            ]
            command += [f"--max-columns={_MAX_LINE_CHARS}", "--max-columns-preview", f"--context={self.context}"]
            command += [f"--regexp={self.pattern}", *(["--multiline"] if "\\n" in self.pattern else [])]
            # Unlike --glob, a type never overrides ignore files. It matches names only, so it is just a short cut.
            if self.file_glob and not set("/!:") & set(self.file_glob):
                command += [f"--type-add=wanted:{self.file_glob}", "--type=wanted"]
        with tempfile.TemporaryFile() as errors:
            async with await anyio.open_process(
                [*command, "--", root], stdin=subprocess.DEVNULL, stderr=errors, env=env
            ) as rg:
                assert rg.stdout
                stream, any_hit = BufferedByteReceiveStream(rg.stdout), False
                try:
                    while True:
                        name = await stream.receive_until(b"\0", _MAX_ROW_BYTES)
                        # A remark about a binary file has no NUL of its own, and so comes before the next name.
                        path = Path(name.rpartition(b"\n")[2].decode(errors="replace"))
                        line = b"" if self.target == "files" else await stream.receive_until(b"\n", _MAX_ROW_BYTES)
                        is_match, any_hit = not line.lstrip(b"0123456789").startswith(b"-"), True
                        text = line.decode(errors="replace").rstrip("\r")
                        yield path, text and (":" if is_match else "-") + text, is_match
                except anyio.IncompleteRead:
                    await rg.wait()
                finally:
                    if rg.returncode is None:
                        rg.kill()
            errors.seek(0)
            if rg.returncode == 2 and not any_hit:
                raise HermesError(f"The search failed: {errors.read(1000).decode(errors='replace')}")


def _is_private(path: Path, root: Path, host: Host) -> bool:
    state = host.territory.state
    return (is_secret(path) and not is_secret(root)) or (path.is_relative_to(state) and not root.is_relative_to(state))


def _matcher(glob: str) -> Callable[[Path, Path, Path], bool]:
    """As in ignore files: a glob without a slash matches a name at any depth."""
    body = glob.removeprefix("!").removeprefix("./")
    parts = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith("{") and len(token) > 1:
            return f"(?:{'|'.join(_TOKEN.sub(translate, choice) for choice in token[1:-1].split(','))})"
        return (
            token.replace("[!", "[^")
            if token.startswith("[") and len(token) > 1
            else parts.get(token, re.escape(token))
        )

    try:
        pattern = re.compile(("" if "/" in body else "(?:.*/)?") + _TOKEN.sub(translate, body), re.DOTALL)
    except re.error as error:
        raise HermesError(f"{glob!r} is not a valid glob: {error}.") from None
    return lambda path, *bases: any(pattern.fullmatch(shown(base, path)) for base in bases) != glob.startswith("!")
