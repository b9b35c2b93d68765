"""What protocol/ says is what the daemon does."""

import json
from pathlib import Path

import jsonschema
import pytest

from hermesd.core import extensions
from tests.support.model import call
from tests.workspace.scenes import turn, write

PROTOCOL = Path(__file__).parents[2] / "protocol"
SCHEMA = json.loads((PROTOCOL / "extensions.schema.json").read_text())


def test_the_schema_is_current():
    assert extensions.schema() == SCHEMA, "Run `make schema`."


def test_real_messages_fit_the_schema(hermesd, model, project):
    editor = hermesd.editor(capabilities={"_meta": {"hermesd": {}}})
    turn(editor, model, call("write_file", path="a", content="x"), call("memory", action="add", content="A fact"))
    here = {"cwd": str(project)}
    messages = {
        "AgentCapabilities": editor.hello["agentCapabilities"]["_meta"]["hermesd"],
        "PermissionMeta": editor.permissions[0]["_meta"]["hermesd"],
        "TurnNotification": editor.received("_hermesd/turn")[0],
        "SearchResponse": editor.request("_hermesd/search", query="done", **here),
        "LearnedResponse": editor.request("_hermesd/learned", **here),
        "RollbackResponse": editor.request("_hermesd/rollback", to="2020-01-01", **here),
    }
    for name, message in messages.items():
        assert any(message.values())
        jsonschema.validate(message, {**SCHEMA, "$ref": f"#/$defs/{name}"})


def holds(message, wanted):
    if isinstance(wanted, dict):
        return isinstance(message, dict) and all(key in message and holds(message[key], x) for key, x in wanted.items())
    if isinstance(wanted, list):
        return isinstance(message, list) and len(message) == len(wanted) and all(map(holds, message, wanted))
    return message == wanted


@pytest.mark.parametrize("path", sorted(PROTOCOL.glob("transcripts/*.jsonl")), ids=lambda path: path.stem)
def test_a_transcript_plays_as_written(hermesd, model, project, path):
    editor, position, known = hermesd.editor(initialize=False, permit=None), 0, {'"/project': f'"{project}'}
    for line in path.read_text().splitlines():
        for name, value in known.items():
            line = line.replace(name, value)
        ((kind, body),) = json.loads(line).items()
        if kind == "given":
            write(project, **body["files"])
            model.script(*(x if isinstance(x, str) else call(x["name"], **x["arguments"]) for x in body["model"]))
        elif kind == "client":
            editor.post(**body)
        elif kind == "daemon":
            found = editor.wait(lambda message, body=body: holds(message, body), position)
            position = editor.messages.index(found) + 1
            known['"$id"'] = json.dumps(found.get("id"))
            if session := found.get("result", {}).get("sessionId"):
                known["$session"] = session
        else:
            assert {name: (project / name).read_text() for name in body} == body
