"""A call's result as a script gets it: data, under the keys that skills written for Hermes Agent look for."""

from pathlib import Path

from hermesd.agent.arguments import build, fit, schema_of
from hermesd.agent.turn import Turn
from hermesd.core.entries import CallEnded
from hermesd.core.errors import HermesError
from hermesd.providers.exchange import Json
from hermesd.tools.read_file import ReadFile
from hermesd.workspace.lines import split

_RESULT_CHARS = 400_000


def limit_for(name: str) -> int:
    """A file's content does not pass through the result, so the log need not hold all of it."""
    return 4000 if name == "read_file" else _RESULT_CHARS


def failure(text: str) -> Json:
    return {"ok": False, "success": False, "output": text, "error": text}


async def shaped(turn: Turn, name: str, arguments: Json, ended: CallEnded) -> Json:
    """Returns what the log entry tells. A tool may add to it, through `Outcome.data`."""
    result = {"ok": True, "success": True, "output": ended.text} if ended.ok else failure(ended.text)
    if name == "terminal":
        result["exit_code"] = -1 if ended.exit_code is None else ended.exit_code
    elif name == "read_file" and ended.ok and not ended.images:
        try:
            result |= await _file(turn, arguments, ended)
        except HermesError as error:
            return failure(str(error))
    return result


async def _file(turn: Turn, arguments: Json, ended: CallEnded) -> Json:
    """The exact text, with no line cut short, since a script may write it back."""
    known, _ = fit(arguments, schema_of(ReadFile))
    read = build(ReadFile, known)
    view = await turn.files.open(Path(ended.view.locations[0].path))
    if view.content is None or view.content.text is None:
        raise HermesError("The file changed while it was being read.")
    lines = split(view.content.text)
    first = max(read.offset, 1) - 1
    content = "".join(lines[first : first + read.limit if "limit" in known else None])
    return {"output": content, "content": content, "total_lines": len(lines)}
