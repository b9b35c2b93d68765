"""The embedded model's process, with a stand-in for llama.cpp. tests/live runs the real one."""

import json
import os
import signal

import pytest

from tests.providers.wire import key_of
from tests.support.editor import Refused
from tests.support.installation import eventually, is_alive
from tests.support.model import Raw

# Its model file holds the address of the scripted server.
XLLAMACPP = """
import json, os, pathlib, types
def CommonParams(): return types.SimpleNamespace(model=types.SimpleNamespace())
def Server(given):
    print("noise on stdout", flush=True)
    file = pathlib.Path(given.model.path)
    assert file.read_text().startswith("http"), "not a model"
    facts = {"pid": os.getpid(), "key": given.api_keys[0], "env": dict(os.environ)}
    file.with_suffix(".json").write_text(json.dumps(facts))
    return types.SimpleNamespace(listening_address=file.read_text())
"""


@pytest.fixture
def weights(fresh, model, tmp_path):
    (tmp_path / "xllamacpp.py").write_text(XLLAMACPP)
    (file := tmp_path / "tiny.gguf").write_text(model.origin)
    fresh.env |= {"PYTHONPATH": str(tmp_path), "A_SECRET": "hidden"}
    fresh.configure(model={"main": f"embedded/{file}", "auxiliary": None})
    model.otherwise[str(file)] = "Hello."
    return file


def child_of(weights):
    return json.loads(weights.with_suffix(".json").read_text())


def test_it_starts_on_need_is_restarted_after_a_crash_and_ends_with_the_daemon(fresh, model, weights):
    editor = fresh.editor().new()
    assert not weights.with_suffix(".json").exists()
    assert editor.say("Go") == "Hello."
    first = child_of(weights)
    assert key_of(model.asked(str(weights))[0]) == first["key"] and "A_SECRET" not in first["env"]

    def crash(_):
        os.kill(first["pid"], signal.SIGKILL)
        eventually(lambda: not is_alive(first["pid"]))
        return Raw(503, "gone")

    model.script(crash, name=str(weights))
    assert editor.say("Again") == "Hello."
    second = child_of(weights)["pid"]
    assert second != first["pid"]
    fresh.kill()
    eventually(lambda: not is_alive(second))


def test_a_file_that_does_not_load_points_to_the_log(fresh, weights):
    weights.write_text("junk")
    with pytest.raises(Refused, match=r"did not load.*model\.log"):
        fresh.editor().prompt()
    assert "not a model" in (fresh.home / "logs" / "model.log").read_text()
