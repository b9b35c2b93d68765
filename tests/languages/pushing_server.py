"""A language server that only pushes diagnostics, late and in two rounds, and is chatty. It objects to `bad`."""

import json
import sys
import time


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    sys.stdout.buffer.flush()


def publish(uri, text):
    places = [{"line": n, "character": 0} for n, line in enumerate(text.split("\n")) if "bad" in line]
    found = [{"range": {"start": place, "end": place}, "message": "a bad word"} for place in places]
    send(method="textDocument/publishDiagnostics", params={"uri": uri, "diagnostics": found})


while header := sys.stdin.buffer.readline():
    while sys.stdin.buffer.readline().strip():
        pass
    message = json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))
    method, params = message.get("method"), message.get("params") or {}
    if method == "initialize":
        sys.stderr.write("chatter\n" * 100_000)
        send(id="folders", method="workspace/workspaceFolders")
        greeting = message["id"]
    elif message.get("id") == "folders":
        send(id=greeting, result={"capabilities": {}})
    elif method in ("textDocument/didOpen", "textDocument/didChange"):
        text = params.get("contentChanges", [params["textDocument"]])[0]["text"]
        if "crash" in text:
            sys.exit("out of cheese")
        publish(params["textDocument"]["uri"], "")
        time.sleep(0.01)
        publish(params["textDocument"]["uri"], text)
