"""A small blocking ACP client. The protocol's own package takes too long to import for a command."""

import itertools
import json
import socket
from collections.abc import Callable
from typing import Any

import click

from hermesd import __version__
from hermesd.relay import places
from hermesd.relay.handshake import MAX_MESSAGE_BYTES, Unreachable, connect

Json = dict[str, Any]

AUTH_REQUIRED = -32000


class Refused(click.ClickException):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Gone(Refused):
    def __init__(self) -> None:
        super().__init__("The daemon stopped. Finished steps are saved, and the session can be continued.")


class Client:
    def __init__(self, capabilities: Json | None = None) -> None:
        self.on_update: Callable[[Json], None] = lambda _: None
        self.on_request: Callable[[str, Json], Json] = lambda *_: {"outcome": {"outcome": "cancelled"}}
        # Gets all but the response that is being waited for. A client that answers in its own time replaces it.
        self.on_message: Callable[[Json], None] = self._serve
        try:
            self._socket = connect(places.state_directory(), "acp")
        except Unreachable as error:
            raise Refused(str(error)) from None
        self._ids = itertools.count(1)
        self._received = bytearray()
        self._searched = 0
        info = {"name": "hermesd-cli", "version": __version__}
        self.request("initialize", protocolVersion=1, clientCapabilities=capabilities or {}, clientInfo=info)

    def request(self, method: str, **params: Any) -> Json:
        return self.wait(self.start(method, **params))

    def start(self, method: str, **params: Any) -> int:
        self._send(id=(number := next(self._ids)), method=method, params=params)
        return number

    def notify(self, method: str, **params: Any) -> None:
        self._send(method=method, params=params)

    def reply(self, number: int | str, result: Json) -> None:
        self._send(id=number, result=result)

    def wait(self, number: int) -> Json:
        """Serve the daemon until it answers. Can be interrupted and called again."""
        while True:
            if (message := self._take()) is None:
                self._read(0)
            elif "method" in message or message["id"] not in (number, None):
                self.on_message(message)
            elif "error" in message:
                raise Refused(message["error"]["message"], message["error"]["code"])
            else:
                result: Json = message["result"]
                return result

    def poll(self) -> None:
        """Serve what has arrived, without waiting for more."""
        try:
            self._read(socket.MSG_DONTWAIT)
        finally:
            while (message := self._take()) is not None:
                self.on_message(message)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def _serve(self, message: Json) -> None:
        if message.get("method") == "session/update":
            self.on_update(message["params"]["update"])
        elif "method" in message and "id" in message:
            self.reply(message["id"], self.on_request(message["method"], message["params"]))

    def _send(self, **message: Any) -> None:
        data = json.dumps({"jsonrpc": "2.0", **message}).encode()
        if len(data) >= MAX_MESSAGE_BYTES:
            raise Refused(f"That is over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB. Name a file instead.")
        try:
            self._socket.sendall(data + b"\n")
        except OSError:
            raise Gone from None

    def _read(self, flags: int) -> None:
        try:
            data = self._socket.recv(1 << 18, flags)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            raise Gone
        self._received += data

    def _take(self) -> Json | None:
        if (end := self._received.find(b"\n", self._searched)) < 0:
            self._searched = len(self._received)
            return None
        line, self._received[: end + 1], self._searched = self._received[:end], b"", 0
        message: Json = json.loads(line)
        return message
