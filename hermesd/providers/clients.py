"""SDK clients. Each SDK loads on first need, in a thread, and all clients share one connection pool."""

import asyncio
import contextlib
import importlib.util
import math
import threading
import time
from collections.abc import AsyncIterator, Iterator
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import msgspec
from anyio import to_thread

from hermesd.core.pieces import EncodedJson
from hermesd.core.text import Json, parse_json
from hermesd.providers import chat_events
from hermesd.providers.exchange import ProviderError, Stalled, failure
from hermesd.providers.targets import Target

_MAX_CLIENTS = 64
_EVENTS_A_TURN = 32
_CONNECT_TIMEOUT_S = 10
_STALL_TIMEOUT_S = 180
_LOCAL_STALL_TIMEOUT_S = 900  # A laptop is silent for minutes while it reads a long prompt.


class Clients:
    def __init__(self) -> None:
        self._clients: dict[object, tuple[Any, Any]] = {}
        self._pool: Any = None
        self._loading = threading.Lock()
        self._reading = asyncio.Lock()

    async def load(self, target: Target, key: str) -> tuple[Any, Any]:
        """The SDK's module, and its client."""
        identity = target.provider, key, tuple(target.aws.items())
        if identity not in self._clients:
            made = await to_thread.run_sync(self._make, target, key, abandon_on_cancel=True)
            if len(self._clients) >= _MAX_CLIENTS:
                del self._clients[next(iter(self._clients))]
            self._clients.setdefault(identity, made)
        return self._clients[identity]

    @contextlib.asynccontextmanager
    async def events(self, target: Target, key: str, path: str, body: Json) -> AsyncIterator[AsyncIterator[Json]]:
        """Post a body and stream its events as plain dicts, which costs a third of what typed ones do."""
        sdk, client = await self.load(target, key)
        payload, kind = await _payload(target, body), sdk.AsyncStream[object]
        with _translated(sdk, target, key):
            try:
                stream = await client.post(path, cast_to=object, stream=True, stream_cls=kind, **payload)
            except Exception as error:  # botocore has its own kinds.
                if target.provider.api != "bedrock" or isinstance(error, sdk.APIError):
                    raise
                raise ProviderError(f"the AWS credentials cannot be used: {error}", 401) from None
            async with stream:
                media_type = stream.response.headers.get("content-type", "")
                unstreamed = media_type.startswith(("application/json", "text/html"))
                whole = (await stream.response.aread()).lstrip() if unstreamed else b""
                if whole.startswith((b"{", b"<")):
                    yield _whole(whole)
                elif target.provider.api == "chat":
                    async with contextlib.aclosing(stream.response.aiter_bytes()) as pieces:
                        yield self._in_turns(chat_events.read(pieces))
                else:
                    yield self._in_turns(stream)

    async def _in_turns(self, events: AsyncIterator[Json]) -> AsyncIterator[Json]:
        """Pauses now and then, so that a stream whose events have all arrived does not hold up the event loop."""
        number = 0
        async for event in events:
            yield event
            if (number := number + 1) % _EVENTS_A_TURN == 2:  # The first often has no text.
                async with self._reading:
                    await asyncio.sleep(0)

    async def get(self, target: Target, url: str, timeout_s: float) -> Any:
        sdk, client = await self.load(target, target.keys[0])
        with _translated(sdk, target, target.keys[0]):
            return await client.get(url, cast_to=object, options={"timeout": timeout_s})

    async def close(self) -> None:
        if self._pool:
            await self._pool.aclose()

    def _make(self, target: Target, key: str) -> tuple[Any, Any]:
        with self._loading:
            import httpx2

            provider = target.provider
            if self._pool is None:
                # Loopback is mounted so that a proxy in the environment does not capture local servers.
                direct = {f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")}
                limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=60)
                try:
                    self._pool = httpx2.AsyncClient(limits=limits, mounts=direct)
                except (ImportError, ValueError, OSError, httpx2.InvalidURL) as error:
                    advice = "Check the proxy and SSL_CERT variables, then run `hermesd daemon stop`"
                    raise ProviderError(f"no connection can be made ({error}). {advice}", 400) from None
            stall_s = provider.stall_timeout_s or (_LOCAL_STALL_TIMEOUT_S if provider.is_local else _STALL_TIMEOUT_S)
            timeout = httpx2.Timeout(stall_s, connect=_CONNECT_TIMEOUT_S)
            shared: Json = {"http_client": self._pool, "max_retries": 0, "timeout": timeout}
            if provider.api in ("chat", "responses"):
                import openai

                return openai, openai.AsyncOpenAI(api_key=key or "none", base_url=provider.base_url, **shared)
            import anthropic

            if provider.api == "anthropic":
                base_url = provider.base_url.removesuffix("/v1")
                return anthropic, anthropic.AsyncAnthropic(api_key=key or "none", base_url=base_url, **shared)
            return anthropic, _bedrock(target, key, shared)


class _Upload(EncodedJson):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self.pieces():
            yield piece
            await asyncio.sleep(0)


async def _payload(target: Target, body: Json) -> Json:
    """The SDK's arguments for a body. One with images goes in pieces, so that other sessions do not wait for it."""
    if target.provider.api == "bedrock":  # Its client moves fields of the body into the URL, and signs the rest.
        return {"body": msgspec.to_builtins(body, enc_hook=str)}
    if not (upload := _Upload(body)).left_out:
        return {"content": upload.data}
    length = sum([len(piece) async for piece in upload])  # Many servers refuse a chunked request.
    return {"content": upload, "options": {"headers": {"Content-Length": str(length)}}}


async def _whole(body: bytes) -> AsyncIterator[Json]:
    """Reads a reply that is no stream. Some servers cannot stream, and some send an error with status 200."""
    if body.startswith(b"<"):
        raise ProviderError("it sent a web page. Check `base_url`", 400)
    if not (reply := parse_json(body)).get("choices"):
        error = failure(reply, None)
        error.status = error.status or 400
        raise error
    yield reply
    yield chat_events.DONE


def _bedrock(target: Target, key: str, shared: Json) -> Any:
    import anthropic

    if not importlib.util.find_spec("botocore"):
        raise ProviderError('Bedrock needs an extra: run `pip install ".[bedrock]"` in the hermesd clone', 400)
    names = {
        "aws_access_key": "AWS_ACCESS_KEY_ID",
        "aws_secret_key": "AWS_SECRET_ACCESS_KEY",
        "aws_session_token": "AWS_SESSION_TOKEN",
        "aws_profile": "AWS_PROFILE",
    }
    credentials: Json = {"api_key": key} if key else {name: target.aws.get(env) for name, env in names.items()}
    provider = target.provider
    try:
        return anthropic.AsyncAnthropicBedrock(
            aws_region=provider.region, base_url=provider.base_url or None, **credentials, **shared
        )
    except Exception as error:  # botocore has its own kinds.
        raise ProviderError(f"{error} Set `region` in the provider's table, and check the AWS profile", 400) from None


@contextlib.contextmanager
def _translated(sdk: Any, target: Target, key: str) -> Iterator[None]:
    """Turns the SDK's failures into ours."""
    import httpx2

    try:
        yield
    except sdk.APIStatusError as error:
        status = error.status_code if error.status_code >= 300 else None  # An error event comes with 200.
        refusal = failure(error.body or error.message, status, _retry_after(error.response.headers))
        raise _without(key, refusal) from None
    except (sdk.APITimeoutError, httpx2.TimeoutException):
        raise Stalled("the server stopped responding") from None
    except (sdk.APIConnectionError, httpx2.RequestError) as error:
        where = urlsplit(target.provider.base_url).netloc.rpartition("@")[2] or "Bedrock"
        cause = error.__cause__ or error
        advice = ". Check that the server is running" if target.provider.is_local else ""
        message = f"the connection to {where} failed ({str(cause).rstrip('.') or type(cause).__name__}){advice}"
        raise _without(key, ProviderError(message)) from None
    except sdk.APIError as error:
        raise _without(key, failure(error.body or error.message, None)) from None
    except ProviderError as error:
        raise _without(key, error) from None
    except Exception as error:
        malformed = isinstance(error, ValueError | TypeError | LookupError | AttributeError | RecursionError)
        if not (malformed or type(error).__module__.startswith("botocore")):
            raise
        message = f"its reply is not in the {target.provider.api} format ({repr(error)[:200]})"
        raise _without(key, ProviderError(message)) from error


def _without(key: str, error: ProviderError) -> ProviderError:
    """Removes the key from an error, since some servers quote the key that they refuse."""
    if len(key) > 3:
        error.args = (str(error).replace(key, "[key]"),)
    return error


def _retry_after(headers: Any) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(ValueError, TypeError):
            if math.isfinite(seconds := float(headers.get(name)) * unit_s):
                return max(seconds, 0)
    with contextlib.suppress(ValueError, TypeError):
        return max(parsedate_to_datetime(headers.get("retry-after")).timestamp() - time.time(), 0)
    return None
