import json
import os

import pytest

from tests.support.model import call
from tests.workspace.scenes import turn

TALK = [
    "Where do we read the settings?",
    "parseConfig does, in the loader.",
    "And what is a.b-c for?",
    "It names the staging cluster.",
    "修复数据库连接的问题",
    "We migrated the invoices to the ledger, in the café.",
]


def bring(installation, *sessions):
    def line(name, cwd, texts):
        messages = [
            {"role": ("user", "assistant")[n % 2], "content": text, "timestamp": "2026-03-04T10:00:00Z"}
            for n, text in enumerate(texts)
        ]
        return json.dumps({"id": name, "cwd": str(cwd), "messages": messages})

    (path := installation.project / "sessions.jsonl").write_text("\n".join(line(*session) for session in sessions))
    installation.run("sessions", "import", path)


def search(editor, query, **more):
    hits = editor.request("_hermesd/search", query=query, cwd=str(editor.cwd), **more)["hits"]
    return [(hit["sessionId"], hit["index"]) for hit in hits]


def test_questions_identifiers_and_other_scripts_are_found(hermesd, project):
    bring(hermesd, ("talk", project, TALK))
    editor = hermesd.editor()
    wanted = {"parseConfig": 1, "parse_config": 1, "a.b-c": 2, '"staging': 3, "连接": 4, "cafe": 5}
    wanted["Where did we migrate the invoice to?"] = 5
    assert {query: search(editor, query)[0][1] for query in wanted} == wanted
    for query in ("", '"', "NEAR(", "* AND", "x:y ^", "\0", "zebra " * 5000):
        assert isinstance(search(editor, query), list)
    assert hermesd.json("sessions", "search", "ledger")[0]["index"] == 5
    assert "ledger" in editor.say("/search invoices")


def test_the_model_gets_excerpts_of_this_project_unless_it_asks_for_all(fresh, model, project, tmp_path):
    bring(fresh, ("near", project, ["Which queue?", "The walrus queue"]), ("far", tmp_path, ["A walrus elsewhere"]))
    editor = fresh.editor()
    here = turn(editor, model, call("session_search", query="walrus"))
    assert ("Which queue?" in here, "elsewhere" in here) == (True, False)
    assert "elsewhere" in turn(editor, model, call("session_search", query="walrus", scope="all"))
    model.script("It was the queue.", name="small")
    assert turn(editor, model, call("session_search", query="walrus", summarize=True)) == "It was the queue."


def test_a_hits_index_counts_the_exported_messages(hermesd, model):
    model.script(call("todo"), "An okapi")
    (editor := hermesd.editor()).prompt("What is it?")
    (_, index), *_ = search(editor, "okapi")
    assert (
        json.loads(hermesd.run("sessions", "export", editor.session).stdout)["messages"][index]["content"] == "An okapi"
    )


def test_a_deleted_session_leaves_no_trace(fresh, project):
    bring(fresh, ("secret", project, ["the quokkaword plan"]), ("kept", project, ["the other plan"]))
    assert search(editor := fresh.editor(), "quokkaword") == [("secret", 0)]
    editor.request("session/delete", sessionId="secret")
    assert search(editor, "quokkaword plan") == [("kept", 0)]
    assert not [path for path in fresh.home.rglob("*") if path.is_file() and b"quokka" in path.read_bytes()]


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_bytes(b"junk" * 5000)], ids=["gone", "junk"])
def test_the_index_is_made_again(fresh, project, damage):
    bring(fresh, ("talk", project, TALK))
    before = search(fresh.editor(), "staging")
    fresh.stop()
    damage(fresh.home / "index.db")
    assert search(editor := fresh.editor(), "staging") == before != []
    fresh.run("sessions", "reindex")
    assert search(editor, "staging") == before


def test_embeddings_without_their_model_say_what_to_do(hermesd, project):
    bring(hermesd, ("unembedded", project, TALK))
    hermesd.configure(learning={"embeddings": True})
    assert "hermesd memory embeddings" in hermesd.run("sessions", "search", "ledger", code=1).stderr


@pytest.mark.live
def test_embeddings_find_by_meaning(fresh, project):
    bring(fresh, ("talk", project, TALK), ("pet", project, ["My puppy keeps barking at night"]))
    assert search(editor := fresh.editor(), "noisy dog") == []
    fresh.run("memory", "embeddings", env={k: v for k, v in os.environ.items() if k not in fresh.env})
    fresh.configure(learning={"embeddings": True})
    assert search(editor, "noisy dog")[0] == ("pet", 0)
