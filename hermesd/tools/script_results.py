"""A call's result as a script gets it: data, under the keys that skills written for Hermes Agent look for."""

import re
from pathlib import Path

from hermesd.core.entries import CallEnded
from hermesd.core.errors import HermesError
from hermesd.providers.exchange import Json
from hermesd.tools.arguments import build, fit, schema_of
from hermesd.tools.reading import ReadFile
from hermesd.tools.searching import SearchFiles
from hermesd.tools.tool import Host
from hermesd.workspace.lines import split

_RESULT_CHARS = 400_000
_STATE = re.compile(r"(?:(.*)\n)?\[((?:Exit code|Ended|Timed out|Started in the background)[^\n]*)\]", re.DOTALL)
_MATCH = re.compile(r"(.+?):(\d+):(.*)")


def limit_for(name: str) -> int:
    """A file's content does not pass through the result, so the log need not hold all of it."""
    return 4000 if name == "read_file" else _RESULT_CHARS


def failure(text: str) -> Json:
    return {"ok": False, "success": False, "output": text, "error": text}


async def shaped(host: Host, name: str, arguments: Json, ended: CallEnded) -> Json:
    result = {"ok": True, "success": True, "output": ended.text} if ended.ok else failure(ended.text)
    if name == "terminal":
        result["exit_code"] = -1 if ended.exit_code is None else ended.exit_code
        if state := _STATE.match(ended.text):
            result |= {"output": state[1] or "", "status" if ended.ok else "error": state[2]}
            result |= {"session_id": job[0]} if (job := re.search(r"proc-\d+", state[2])) else {}
    elif name == "read_file" and ended.ok and not ended.images:
        try:
            result |= await _file(host, arguments, ended)
        except HermesError as error:
            return failure(str(error))
    elif name == "search_files" and ended.ok:
        result |= _found(ended.text, fit(arguments, schema_of(SearchFiles))[0].get("target") == "files")
    return result


async def _file(host: Host, arguments: Json, ended: CallEnded) -> Json:
    """The exact text, with no line cut short, since a script may write it back."""
    known, _ = fit(arguments, schema_of(ReadFile))
    read = build(ReadFile, known)
    view = await host.files.open(Path(ended.view.locations[0].path))
    if view.content is None or view.content.text is None:
        raise HermesError("The file changed while it was being read.")
    lines = split(view.content.text)
    first = max(read.offset, 1) - 1
    content = "".join(lines[first : first + read.limit if "limit" in known else None])
    return {"output": content, "content": content, "total_lines": len(lines)}


def _found(text: str, files: bool) -> Json:
    rows = [row for row in text.split("\n") if not re.fullmatch(r"\[.* .*\]|No matches\.|There are only .*", row)]
    matches = [{"path": m[1], "line": int(m[2]), "content": m[3]} for m in map(_MATCH.fullmatch, rows) if m]
    found: Json = {"files": rows} if files else {"matches": matches}
    return found | {"total_count": len(rows if files else matches), "truncated": "\n[More follow" in text}
