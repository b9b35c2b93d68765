"""A stdio server of the handshake era that does as it is told, well or badly. It starts in a few milliseconds."""

import json
import os
import subprocess
import sys
import time

NAMES = ["echo", "about", "give", "fail", "ask", "ask_later", "grow", "hang", "die", "spawn", "look"]
NAMES += json.loads(os.environ.get("MORE_TOOLS", "[]"))
PROMPTS = [{"name": "review code", "description": "Review", "arguments": [{"name": "path", "required": True}]}]
PROMPTS[0]["arguments"].append({"name": "focus"})
PAGE = 50


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def record(line):
    with open("server.log", "a") as log:
        print(line, file=log)


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def describe(name):
    schema = {"type": "object", "required": ["text"] if name == "echo" else []}
    hints = {"readOnlyHint": name == "look"}
    return {"name": name, "description": f"The {name} tool. " * 20, "inputSchema": schema, "annotations": hints}


def call(number, name, arguments):
    record(f"call {name}")
    if name == "about":
        return text({"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ), "args": sys.argv[1:]})
    if name == "give":
        return arguments
    if name == "fail":
        return send(id=number, error=arguments)
    if name == "ask":
        send(id="asked", **arguments)
        answer = json.loads(sys.stdin.readline())
        return text(answer.get("result") or answer.get("error") or answer)
    if name == "ask_later":
        send(id=number, result=text("later"))
        while not os.path.exists("now"):
            time.sleep(0.02)
        return send(id="asked", **arguments)
    if name == "grow":
        NAMES.append("sprout")
        PROMPTS.append({"name": "sprout"})
        send(method="notifications/tools/list_changed")
        send(method="notifications/prompts/list_changed")
    if name == "die":
        sys.exit("out of cheese")
    if name == "spawn":
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return text(subprocess.Popen(["sleep", "300"], start_new_session=True, **quiet).pid)
    return None if name == "hang" else text(arguments.get("text", name))


def answer(number, method, params):
    if method == "initialize":
        able = {"tools": {"listChanged": True}, "prompts": {"listChanged": True}}
        return {"protocolVersion": "2025-11-25", "capabilities": able, "serverInfo": {"name": "plain", "version": "1"}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(NAMES) else {}
        return {"tools": [describe(name) for name in NAMES[start : start + PAGE]], **more}
    if method == "prompts/list":
        return {"prompts": PROMPTS}
    if method == "prompts/get":
        content = {"type": "text", "text": repr(sorted(params.get("arguments", {}).items()))}
        return {"messages": [{"role": "user", "content": content}]}
    if method == "tools/call":
        return call(number, params["name"], params.get("arguments", {}))
    return send(id=number, error={"code": -32601, "message": "Method not found"})


def serve():
    record(f"start {os.getpid()}")
    print("A banner that is not JSON", flush=True)
    print("chatter " * 20_000, file=sys.stderr, flush=True)
    while line := sys.stdin.readline():
        message = json.loads(line)
        if "id" not in message or "method" not in message:
            record(message.get("method") or json.dumps(message))
        elif (result := answer(message["id"], message["method"], message.get("params", {}))) is not None:
            send(id=message["id"], result=result)


if __name__ == "__main__":
    serve()
