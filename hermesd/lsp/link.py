"""One editor's LSP connection on pygls, with the limits and error replies that a shared daemon needs."""

import asyncio
import logging
import re
from functools import cache
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.protocol import JsonRPCProtocol, default_converter
from pygls.server import JsonRPCServer

from hermesd.core.errors import Disconnected, HermesError
from hermesd.core.text import parse_json
from hermesd.relay.handshake import GOODBYE, MAX_BACKLOG_BYTES, MAX_MESSAGE_BYTES

logger = logging.getLogger(__name__)

_LENGTH = re.compile(rb"content-length: *(\d{1,18})", re.IGNORECASE)
_converter = cache(default_converter)


class _TypedProtocol(JsonRPCProtocol):
    """Without pygls's built-in handlers, which exit the process and split lines where editors do not."""

    def get_message_type(self, method: str) -> type[Any] | None:
        return types.METHOD_TO_TYPES.get(method, (None,))[0]

    def get_result_type(self, method: str) -> type[Any] | None:
        return types.METHOD_TO_TYPES.get(method, (None, None))[1]


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.open = True
        self._reader = reader
        self._writer = writer
        self._protocol = JsonRPCServer(_TypedProtocol, _converter).protocol
        self._protocol.set_writer(self)
        self.feature = self._protocol.fm.feature

    def notify(self, method: str, params: object = None) -> None:
        self._protocol.notify(method, params)

    def show(self, text: str, kind: types.MessageType = types.MessageType.Info) -> None:
        self.notify(types.WINDOW_SHOW_MESSAGE, types.ShowMessageParams(kind, text))

    async def request(self, method: str, params: object = None) -> Any:
        if not self.open:
            raise Disconnected
        try:
            return await self._protocol.send_request_async(method, params)
        except JsonRpcException as error:
            raise HermesError(f"The editor refused {method}: {error.message}") from None

    async def listen(self) -> None:
        """Until the editor exits or its input ends."""
        try:
            while self.open:
                length = _LENGTH.search(await self._reader.readuntil(b"\r\n\r\n"))
                size = int(length[1]) if length else 0
                if size <= MAX_MESSAGE_BYTES:
                    self._take(await self._reader.readexactly(size))
                    await asyncio.sleep(0)
                    continue
                # What it carried may have been a change to a buffer, so nothing that we hold can be trusted.
                self._refuse(None, -32600, f"The message is over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB.")
                return
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError):
            self.open = False
        finally:
            goodbye, self.open = not self.open, False
            for future in list(self._protocol._request_futures.values()):
                if not future.done() and not isinstance(future, asyncio.Task):
                    future.set_exception(Disconnected())
            if goodbye:
                self.write(GOODBYE)
            self.close()

    def write(self, data: bytes) -> None:
        if self._writer.transport.get_write_buffer_size() > MAX_BACKLOG_BYTES:
            self._writer.transport.abort()
        if not self._writer.is_closing():
            self._writer.write(data)

    def close(self) -> None:
        self._writer.close()

    def _take(self, body: bytes) -> None:
        try:
            message = parse_json(body)
        except ValueError:
            return self._refuse(None, -32700, "The message is not JSON.")
        if not isinstance(message, dict) or type(message.get("id")) not in (int, str, type(None)):
            return self._refuse(
                None, -32600, "A message must be one JSON object, with a string or an integer as its id."
            )
        if message.get("method") == types.EXIT:
            self.open = False
            return None
        number, is_request = message.get("id"), "method" in message
        try:
            self._protocol.handle_message(self._protocol.structure_message({**message, "jsonrpc": "2.0"}))
        except Exception:
            logger.warning("An LSP message did not fit its method: %.80s", message.get("method"))
            if is_request and number is not None:
                self._refuse(number, -32602, "The params do not fit the method.")
            elif number is not None and (future := self._protocol._request_futures.get(number)):
                future.set_exception(HermesError("The editor's answer was malformed."))
        return None

    def _refuse(self, number: int | str | None, code: int, reason: str) -> None:
        self._protocol._send_data({"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": reason}})
