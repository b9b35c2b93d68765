"""An ACP client that drives `hermesd --stdio` as an editor does, and checks all it hears against ACP's schema."""

import contextlib
import itertools
import json
import subprocess
import threading
from pathlib import Path

from acp import schema

WAIT_S = 60
_SHAPES = {
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "fs/read_text_file": schema.ReadTextFileRequest,
    "fs/write_text_file": schema.WriteTextFileRequest,
}
_RESPONSES = {
    "initialize": schema.InitializeResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/list": schema.ListSessionsResponse,
    "session/prompt": schema.PromptResponse,
}


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


def choose(option, **meta):
    """An answer to a permission request."""
    return {"outcome": {"outcome": "selected", "optionId": option}, **({"_meta": {"hermesd": meta}} if meta else {})}


class Editor:
    """`permit` answers permission requests: an option id, or a function that gives one, a whole answer, or None to
    leave the request open. With `buffers`, a dict from path to unsaved text, the editor offers file access."""

    def __init__(
        self, command, env, cwd, *, permit="allow", buffers=None, capabilities=None, initialize=True, stderr=None
    ):
        self.cwd, self.permit, self.buffers = cwd, permit, buffers
        self.handlers = {}  # further requests to answer, by method
        self.on_save = lambda text: text
        self.messages = []
        self.session = None
        self._ids, self._methods, self._faults, self._ended = itertools.count(), {}, [], False
        self._changed, self._writing = threading.Condition(), threading.Lock()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        self.process = subprocess.Popen(command, env=env, cwd=cwd, **pipes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        files = {} if buffers is None else {"fs": {"readTextFile": True, "writeTextFile": True}}
        if initialize:
            offered = files | (capabilities or {})
            self.hello = self.request("initialize", protocolVersion=1, clientCapabilities=offered)

    def write(self, data):
        with self._writing:
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def post(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def start(self, method, /, **params):
        number = next(self._ids)
        self._methods[number] = method
        self.post(id=number, method=method, params=params)
        return number

    def finish(self, number):
        response = self.wait(lambda m: m.get("id") == number and "method" not in m)
        if "error" in response:
            raise Refused(response["error"])
        return response["result"]

    def request(self, method, /, **params):
        return self.finish(self.start(method, **params))

    def wait(self, wanted, start=0):
        """The first message, from position `start` on, that the function accepts."""
        with self._changed:
            for position in itertools.count(start):
                self._changed.wait_for(lambda at=position: at < len(self.messages) or self._ended, WAIT_S)
                assert not self._faults, self._faults
                assert position < len(self.messages), f"It never came. The last messages: {self.messages[-4:]}"
                if wanted(self.messages[position]):
                    return self.messages[position]
        return None

    def wait_update(self, kind, holding=""):
        def wanted(message):
            update = message.get("params", {}).get("update", {})
            return update.get("sessionUpdate") == kind and holding in json.dumps(update, ensure_ascii=False)

        return self.wait(wanted)["params"]["update"]

    def wait_permission(self):
        return self.wait(lambda m: m.get("method") == "session/request_permission")

    def new(self, mode=None, **params):
        self.opened = self.request("session/new", **{"cwd": str(self.cwd), "mcpServers": [], **params})
        self.session = self.opened["sessionId"]
        if mode:
            self.request("session/set_mode", sessionId=self.session, modeId=mode)
        return self

    def load(self, session, method="session/load", **params):
        self.opened = self.request(method, **{"sessionId": session, "cwd": str(self.cwd), "mcpServers": [], **params})
        self.session = session
        return self

    def begin(self, *blocks):
        """Start a prompt, and return the request's id."""
        prompt = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks or ["Go"]]
        return self.start("session/prompt", sessionId=self.session or self.new().session, prompt=prompt)

    def prompt(self, *blocks):
        return self.finish(self.begin(*blocks))["stopReason"]

    def say(self, text):
        """Prompt, and return the text that came back."""
        before = len(self.text)
        assert self.prompt(text) == "end_turn"
        return self.text[before:]

    def cancel(self):
        self.post(method="session/cancel", params={"sessionId": self.session})

    def received(self, method):
        return [message["params"] for message in list(self.messages) if message.get("method") == method]

    def updates(self, *kinds):
        return [p["update"] for p in self.received("session/update") if p["update"]["sessionUpdate"] in kinds]

    @property
    def permissions(self):
        return self.received("session/request_permission")

    @property
    def text(self):
        return "".join(update["content"]["text"] for update in self.updates("agent_message_chunk"))

    @property
    def calls(self):
        """Each tool call as the editor would now show it."""
        shown = {}
        for update in self.updates("tool_call", "tool_call_update"):
            shown.setdefault(update["toolCallId"], {}).update(update)
        return list(shown.values())

    def close(self):
        """Vanish, as an editor does when it crashes."""
        self.process.kill()
        self.process.wait()
        self._reader.join()
        for pipe in (self.process.stdin, self.process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()
        assert not self._faults, self._faults

    def _read(self):
        for line in self.process.stdout:
            if not line.endswith(b"\n"):
                break
            try:
                message = json.loads(line)
                if shape := _SHAPES.get(message.get("method")):
                    shape.model_validate(message["params"])
                elif "result" in message and (shape := _RESPONSES.get(self._methods.get(message["id"]))):
                    shape.model_validate(message["result"])
            except ValueError as error:
                self._faults.append(f"{line[:300]}: {error}")
                break
            with self._changed:
                self.messages.append(message)
                self._changed.notify_all()
            if "method" in message and "id" in message:
                threading.Thread(target=self._answer, args=(message,), daemon=True).start()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _answer(self, message):
        own = {
            "session/request_permission": self._permission,
            "fs/read_text_file": self._read_file,
            "fs/write_text_file": self._write_file,
        }
        try:
            result = (own | self.handlers)[message["method"]](message["params"])
            answer = None if result is None else {"result": result}
        except (OSError, KeyError, UnicodeError) as error:
            answer = {"error": {"code": -32002, "message": repr(error)}}
        if answer:
            with contextlib.suppress(OSError, ValueError):
                self.post(id=message["id"], **answer)

    def _permission(self, params):
        answer = self.permit(params) if callable(self.permit) else self.permit
        return choose(answer) if isinstance(answer, str) else answer

    def _read_file(self, params):
        path = Path(params["path"])
        return {"content": self.buffers[path] if path in self.buffers else path.read_bytes().decode()}

    def _write_file(self, params):
        """Saves at once, as Zed does."""
        path = Path(params["path"])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.on_save(params["content"]).encode())
        self.buffers.pop(path, None)
        return {}
