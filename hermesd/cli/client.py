"""A small blocking ACP client. The protocol's own package takes too long to import for a command."""

import itertools
import json
from collections.abc import Callable
from typing import Any

import click

from hermesd import __version__
from hermesd.relay import places
from hermesd.relay.handshake import Unreachable, connect

Json = dict[str, Any]

AUTH_REQUIRED = -32000


class Refused(click.ClickException):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Client:
    def __init__(self, capabilities: Json | None = None) -> None:
        self.on_update: Callable[[Json], None] = lambda _: None
        self.on_request: Callable[[str, Json], Json] = lambda *_: {"outcome": {"outcome": "cancelled"}}
        try:
            self._socket = connect(places.state_directory(), "acp")
        except Unreachable as error:
            raise Refused(str(error)) from None
        self._ids = itertools.count(1)
        self._received = bytearray()
        info = {"name": "hermesd-cli", "version": __version__}
        self.request("initialize", protocolVersion=1, clientCapabilities=capabilities or {}, clientInfo=info)

    def request(self, method: str, **params: Any) -> Json:
        return self.wait(self.start(method, **params))

    def start(self, method: str, **params: Any) -> int:
        self._send(id=(number := next(self._ids)), method=method, params=params)
        return number

    def notify(self, method: str, **params: Any) -> None:
        self._send(method=method, params=params)

    def wait(self, number: int) -> Json:
        """Serve the daemon until it answers. Can be interrupted and called again."""
        while True:
            message = self._receive()
            if message.get("method") == "session/update":
                self.on_update(message["params"]["update"])
            elif "method" in message and "id" in message:
                self._send(id=message["id"], result=self.on_request(message["method"], message["params"]))
            elif "error" in message and message["id"] in (number, None):
                raise Refused(message["error"]["message"], message["error"]["code"])
            elif message.get("id") == number:
                result: Json = message["result"]
                return result

    def _send(self, **message: Any) -> None:
        try:
            self._socket.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        except OSError:
            raise _gone() from None

    def _receive(self) -> Json:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            try:
                data = self._socket.recv(1 << 18)
            except OSError:
                data = b""
            if not data:
                raise _gone()
            self._received += data
        message: Json = json.loads(self._received[:end])
        del self._received[: end + 1]
        return message


def _gone() -> Refused:
    return Refused("The daemon stopped. Finished steps are saved; `hermesd run --continue` goes on from there.")
