import pytest

from tests.support.model import call
from tests.workspace.scenes import turn

POINTS = """
[hermesd.tools]
shout = acme:shout
where = acme:where
absent = acme_absent:tool
terminal = acme:shout
[hermesd.providers]
acme = acme:PROVIDER
openai = acme:PROVIDER
[hermesd.memory]
notebook = acme:notebook
[hermesd.compactors]
brief = acme:brief
"""
MODULE = """
import types
from pathlib import Path

def shout(name: str, times: int = 1) -> str:
    'Say a name loudly.'
    return name.upper() * (2 // times)

def where(cwd: Path) -> dict:
    'The working directory.'
    return {'folder': cwd.name}

where.read_only = True
PROVIDER = {'base_url': URL, 'key_env': ['ACME_KEY'], 'model': 'main'}
kept = []
notebook = types.SimpleNamespace(
    recall=lambda prompt, project: [f'Noted: {text}' for text in kept],
    remember=lambda text, project: kept.append(text),
)

def brief(earlier, transcript, limit_tokens):
    return f'The gist, of aubergine: {"aubergine" in transcript}'
"""


@pytest.fixture
def plugged(fresh, model, tmp_path):
    (info := tmp_path / "site" / "acme-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(POINTS)
    (info.parent / "acme.py").write_text(f"URL = {model.url!r}\n{MODULE}")
    fresh.env["PYTHONPATH"] = str(info.parent)
    return fresh


def test_tools_pass_the_gate_and_broken_plugins_are_named(plugged, model):
    editor = plugged.editor()
    assert '"times":{"type":"integer"}' in turn(editor, model, call("tool_search", query="loudly"))
    assert all(f"The plugin {name} (" in editor.text for name in ("absent", "terminal", "openai"))
    assert (turn(editor, model, call("where")), editor.permissions) == ('{"folder":"project"}', [])
    assert (turn(editor, model, call("shout", name="a")), len(editor.permissions)) == ("AA", 1)
    assert "ZeroDivisionError" in turn(editor, model, call("shout", name="a", times=0))


def test_a_provider_a_memory_and_a_compactor_are_used(plugged, model):
    plugged.configure(model={"main": "acme/main", "compactor": "brief"})
    editor = plugged.editor(env={"ACME_KEY": "acme-key"})
    editor.say("/memory add Ships on Mondays")
    model.script("aubergine " * 2000, "Two", "Three")
    editor.prompt("One")
    assert model.requests[0].headers["authorization"] == "Bearer acme-key"
    assert "(notebook) Noted: Ships on Mondays" in model.requests[0].text
    editor.prompt("Two")
    assert model.requests[-1].text.count("(notebook) Noted") == 1
    editor.say("/compact")
    editor.prompt("Three")
    assert "The gist, of aubergine: True" in model.requests[-1].text
    assert model.requests[-1].text.count("(notebook) Noted") == 1  # It went with the summary, and came again.
