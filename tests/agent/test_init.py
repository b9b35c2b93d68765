import json

from tests.providers.wire import contents
from tests.support.model import call
from tests.workspace.scenes import diffs, put, tree

FILES = {
    "Makefile": "\ufeffCC := cc\r\nX = a:b\r\n.PHONY: test\r\ntest check: build\r\n\t@pytest -q $(shell touch ran)\r\n",
    "justfile": "set shell := ['sh']\nserve port='80':\n    ./serve\n",
    "pyproject.toml": "[tool.ruff]\n[tool.poe.tasks]\ndocs = 'mkdocs build'\n",
    "uv.lock": "",
    "pnpm-lock.yaml": "",
    "apps/web/package.json": json.dumps({"scripts": {"e2e": "playwright test"}}),
    "node_modules/x/package.json": json.dumps({"scripts": {"foreign": "x"}}),
    "engine/Cargo.toml": "",
    ".github/workflows/ci.yml": "jobs:\n  a:\n    steps:\n      - run: |\n          make \\\n            check\n"
    "          deploy --token=abcdef123456\n",
    ".gitlab-ci.yml": "a: &a\n  script: [tox -e py, !reference [b, script]]\n  again: *a\n",
}


def init(hermesd, model, text="/init"):
    model.script("Nothing to do")
    hermesd.editor().say(text)
    return "\n".join(contents(model.requests[-1], "user"))


def test_the_model_gets_the_real_commands_and_the_user_reviews_its_file(hermesd, model, project):
    put(project, FILES)
    model.script(call("write_file", path="AGENTS.md", content="Run `make test`.\n"), "Done")
    editor = hermesd.editor(permit="reject")
    editor.say("/init and mention releases")
    sent = model.requests[0].text
    wanted = "make test # begins with: pytest -q", "make check", "just serve", "uv run ruff check", "uv run poe docs"
    wanted += "pnpm run e2e # playwright test", "engine/Cargo.toml", "tox -e py", "mention releases", "no AGENTS.md yet"
    assert [text for text in wanted if text not in sent] == []
    assert [text for text in ("make CC", "make X", "just set", "foreign", "abcdef123456") if text in sent] == []
    assert diffs(editor.permissions[0]["toolCall"]) == [(str(project / "AGENTS.md"), None, "Run `make test`.\n")]
    assert tree(project).keys() == FILES.keys()


def test_existing_instructions_are_respected(hermesd, model, project):
    put(project, {"AGENTS.md": "Ours", "CLAUDE.md": "Theirs", ".cursor/rules/a.mdc": "Rule"})
    sent = init(hermesd, model)
    assert all(text in sent for text in ("AGENTS.md exists", ".cursor/rules/a.mdc, CLAUDE.md", "invent none"))


def test_files_that_cannot_be_used_are_named(hermesd, model, project, tmp_path):
    (tmp_path / "outside").write_text("private:\n\techo\n")
    (project / "justfile").symlink_to(tmp_path / "outside")
    put(project, {"package.json": "[1]", "pyproject.toml": "[", ".travis.yml": "a: [", "a/package.json": "{"})
    put(project, {"Makefile": "".join(f"target{n}:\n\techo\n" for n in range(5000))})
    sent = init(hermesd, model)
    assert sent.count("could not be parsed") == 4 and "outside the workspace" in sent and "private" not in sent
    assert "more are in the file" in sent and len(sent) < 8000


def test_plan_mode_says_why_not(hermesd, model):
    assert "Leave it first" in hermesd.editor().new("plan").say("/init")
    assert not model.requests
