"""The child's side of execute_code. Its text is handed to the environment's own Python, which may be as old as 3.8.

The script and each answer arrive as a line of JSON on standard input, and requests leave on standard error.
"""

from __future__ import annotations

import sys

if __name__ == "__main__" and "" in sys.path:
    sys.path.remove("")  # A project's own json.py must not stand in for the real one.

import json
import linecache
import os
import shlex
import threading
import time
import traceback
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

REQUEST = b"\x1ecall "
_FILE = "<script>"
# The order of the arguments that may be given without their names.
_POSITIONS = {
    "read_file": "path offset limit",
    "write_file": "path content",
    "patch": "path old_string new_string replace_all",
    "search_files": "pattern target path file_glob limit offset context",
    "terminal": "command timeout workdir",
    "process": "action session_id data",
    "web_search": "query limit",
    "web_extract": "urls",
    "session_search": "query limit",
    "skill_view": "name file_path",
    "tool_search": "query",
}


class ToolChannel:
    def __init__(self) -> None:
        """Takes both streams for itself. The script gets no input, and its errors join its output."""
        self._answers, self._requests = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(2), "wb")
        self._lock, self._pid = threading.Lock(), os.getpid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(1, 2)

    def receive(self) -> Any:
        line = self._answers.readline()
        if not line:
            os._exit(1)  # The daemon has gone.
        return json.loads(line)

    def call(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("Only the script's own process can call tools. Use threads.")
        request = json.dumps({"name": name, "arguments": arguments or {}}, default=os.fspath)
        with self._lock:
            self._requests.write(b"\n" + REQUEST + request.encode() + b"\n")
            self._requests.flush()
            return self.receive()

    def tool(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        positions = _POSITIONS.get(name, "").split()

        def call(*values: Any, **named: Any) -> Any:
            if len(values) > len(positions):
                raise TypeError(f"Give the arguments of {name} by name.")
            return self.call(name, dict({positions[n]: value for n, value in enumerate(values)}, **named))

        return call


def retry(work: Callable[[], Any], max_attempts: int = 3, delay: float = 2) -> Any:
    for attempt in range(max_attempts - 1):
        try:
            return work()
        except Exception:
            time.sleep(delay * 2**attempt)
    return work()


def main() -> None:
    channel = ToolChannel()
    code = channel.receive()
    tools = sys.modules["hermes_tools"] = types.ModuleType("hermes_tools")
    vars(tools).update({name: channel.tool(name) for name in _POSITIONS})
    vars(tools).update(__getattr__=channel.tool, tool_call=channel.call, retry=retry, shell_quote=shlex.quote)
    vars(tools).update(json_parse=lambda text: json.loads(text, strict=False))
    runner, script = sys.modules["__main__"], types.ModuleType("__main__")
    sys.modules.update({"__main__": script, "_hermesd_runner": runner})
    sys.path.insert(0, os.getcwd())
    linecache.cache[_FILE] = len(code), None, code.splitlines(True), _FILE
    try:
        exec(compile(code, _FILE, "exec", dont_inherit=True), vars(script))
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)


if __name__ == "__main__":
    main()
