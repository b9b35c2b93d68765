"""The wire: one editor's exit or garbage affects no other."""

import json
import subprocess

from tests.support.editor import WAIT_S
from tests.workspace.scenes import write


def frame(body=None, **message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode() if body is None else body
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def exchange(hermesd, *frames):
    command = [hermesd.program, "--lsp"]
    done = subprocess.run(command, input=b"".join(frames), env=hermesd.env, capture_output=True, timeout=WAIT_S)
    replies = [json.loads(part.partition(b"\r\n\r\n")[2]) for part in done.stdout.split(b"Content-Length")[1:]]
    return done.returncode, replies


def outcomes(replies):
    return [(reply["id"], reply["error"]["code"] if "error" in reply else "ok") for reply in replies if "id" in reply]


HELLO = frame(id=1, method="initialize", params={"capabilities": {"workspace": [], "general": {"odd": 1}}})


async def test_garbage_and_exit_leave_other_editors_served(hermesd, connect, project):
    path, other = write(project, a="x\n"), await connect()
    await other.open(path)
    code, replies = exchange(
        hermesd,
        frame(id=0, method="shutdown"),
        HELLO,
        *map(frame, [b"{not json", b"\xff\xfe", b"[]", b"[" * 100_000]),
        b"no header at all\r\n\r\n",
        frame(id=2, method="textDocument/codeAction", params={"range": 5}),
        frame(id=3, method="textDocument/codeLens"),
        frame(id=4, method="textDocument/hover", params={}),
        frame(id=5, method=["x"]),
        frame(id="unasked", result=None),
        frame(method="$/cancelRequest", params={"id": 99}),
        frame(method="textDocument/didOpen", params=None),
        frame(id=6, method="shutdown", params={}),
        frame(id=7, method="textDocument/codeLens", params={"textDocument": {"uri": "file:///a"}}),
        frame(method="exit"),
    )
    assert outcomes(replies) == [
        *[(0, -32002), (1, "ok"), (None, -32700), (None, -32700), (None, -32600), (None, -32700), (None, -32700)],
        *[(2, -32602), (3, -32602), (4, -32601), (5, -32601), (6, "ok"), (7, -32600)],
    ]
    assert (code, replies[-2]["result"]) == (0, None)
    assert "Explain this" in await other.actions(path)


def test_an_oversized_message_ends_that_connection_with_the_limit(hermesd):
    code, replies = exchange(hermesd, HELLO, b"Content-Length: 99999999999\r\n\r\n{")
    assert (code, "64 MiB" in replies[1]["error"]["message"]) == (1, True)


def test_a_buffer_whose_change_was_unreadable_is_no_longer_trusted(hermesd):
    document = {"uri": "file:///a", "version": 1, "languageId": "", "text": "x"}
    start = {"line": 0, "character": 0}
    asking = {"textDocument": document, "range": {"start": start, "end": start}, "context": {"diagnostics": []}}
    _, replies = exchange(
        hermesd,
        HELLO,
        frame(method="textDocument/didOpen", params={"textDocument": document}),
        frame(id=2, method="textDocument/codeAction", params=asking),
        frame(method="textDocument/didChange", params={"textDocument": document, "contentChanges": [{"range": 1}]}),
        frame(id=3, method="textDocument/codeAction", params=asking),
    )
    _, before, warning, after = replies
    assert (len(before["result"]), "reopen" in warning["params"]["message"], after["result"]) == (4, True, [])
