import json
import socket
import sys
import threading
from pathlib import Path

import uvicorn

from tests.support.installation import eventually
from tests.support.model import call

HERE = Path(__file__).parent
PLAIN = {"command": sys.executable, "args": ["-IS", str(HERE / "plain_server.py")]}
SDK = {"command": sys.executable, "args": [str(HERE / "sdk_server.py")]}
FORMS = {"elicitation": {"form": {}}}


def offer(name, server, **env):
    """As an editor names a server in session/new."""
    if "url" in server:
        return {"name": name, "type": "http", "headers": [], **server}
    return {"name": name, **server, "env": [{"name": key, "value": value} for key, value in env.items()]}


def name_in(project, **servers):
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))


def chat(editor, model):
    model.script("Done")
    return editor.say("Hello")


def use(editor, model, tool, /, **arguments):
    """Have the model call a tool, and return what it is told."""
    model.script(call("tool_call", name=tool, arguments=arguments), "Done")
    assert editor.prompt() == "end_turn"
    return model.result


def about(editor, model, server="plain"):
    return json.loads(use(editor, model, f"mcp_{server}_about"))


def logged(project, opening):
    """The rest of each line that the plain server has logged with this opening."""
    path = project / "server.log"
    lines = path.read_text().splitlines() if path.exists() else []
    return [line.removeprefix(opening).strip() for line in lines if line.startswith(opening)]


def answering(editor, *answers):
    """Fill in each form with the next answer. None dismisses it."""
    left = list(answers)

    def fill(params):
        if (answer := left.pop(0)) is None:
            return {"action": "cancel"}
        choices = params["requestedSchema"]["properties"]["answer"].get("enum")
        return {"action": "accept", "content": {"other" if choices and answer not in choices else "answer": answer}}

    editor.handlers["elicitation/create"] = fill
    return left


class Served:
    """An ASGI application on loopback. It can stop, and start again on the same port."""

    def __init__(self):
        self.port, self._thread = 0, None
        self._bind()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/mcp"

    def start(self, app):
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.01, interface="asgi3")
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def stop(self):
        if self._thread:
            self._server.should_exit = True
            self._thread.join()
            self._thread = None
            self._bind()  # Nobody else gets the port, and connections are refused.

    def close(self):
        self.stop()
        self._socket.close()

    def _bind(self):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", self.port))
        self.port = self._socket.getsockname()[1]
