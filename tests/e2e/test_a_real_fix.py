"""A whole task on a real package, to count the questions that it takes.

In inflection 0.3.1, `titleize` leaves a word in lower case if its first letter has an accent. Release 0.4.0 fixed that.
"""

import subprocess
import sys
import sysconfig
import tarfile

import pytest

from tests.support.installation import commit_all
from tests.support.model import call
from tests.workspace.scenes import replace, shell

pytestmark = pytest.mark.system

EXPLORING = (
    "ls -la && git log --oneline | head -5",
    "find . -name '*.py' -not -path './.git/*' | xargs wc -l",
    "grep -rn titleize --include='*.py' . 2>/dev/null",
    "sed -n '/^def titleize/,/^def /p' inflection.py",
    """awk '/^def / {print FILENAME ":" NR ": " $2}' inflection.py | head -20""",
    'for f in setup.cfg setup.py; do echo "== $f"; head -5 "$f"; done',
)
NEW_TEST = """\
from inflection import titleize


def test_an_accented_first_letter():
    assert titleize("une école") == "Une École"
"""


@pytest.mark.parametrize("language_servers", [False, True])
def test_a_bug_is_fixed_with_the_plan_and_two_other_approvals(hermesd, model, project, tmp_path, language_servers):
    """Where language servers are installed, a project's first edit also asks whether to use them."""
    download = ["download", "--no-deps", "--no-binary", "inflection", "--dest", tmp_path, "inflection==0.3.1"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True, capture_output=True)
    with tarfile.open(tmp_path / "inflection-0.3.1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "inflection-0.3.1").replace(project)
    commit_all(project)
    model.script(
        *map(shell, EXPLORING),
        call("read_file", path="inflection.py"),
        call(
            "submit_plan", plan="1. Add a failing test.\n2. Let `titleize` match any first letter.\n3. Run all tests."
        ),
        call("write_file", path="test_accents.py", content=NEW_TEST),
        shell("python -m pytest -q test_accents.py 2>&1 | tail -15"),
        replace("inflection.py", "('?[a-z])", r"('?\w)"),
        shell("python -m pytest -xv -k 'accented or titleize' --tb=short"),
        shell("python -m pytest --no-header -ra | tail -3"),
        shell("git status --short && git diff --stat"),
        "Fixed.",
    )

    def always_if_offered(request):
        return "allow-always" if any(x["kind"] == "allow_always" for x in request["options"]) else "allow"

    (python := tmp_path / "bin/python").parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    tools = sysconfig.get_path("scripts") if language_servers else python.parent
    editor = hermesd.editor(permit=always_if_offered, env={"PATH": f"{tools}:/usr/bin:/bin"})
    editor.say("/mode plan")
    assert editor.prompt("titleize('une école') gives 'Une école'. Fix that.") == "end_turn"

    assert [(x["toolCall"]["kind"], x["options"][-2]["name"]) for x in editor.permissions] == [
        ("switch_mode", "Approve the plan, and start"),
        *[("other", "Not now")] * language_servers,
        ("edit", "Always allow edits in this project"),
        ("execute", "Always allow `python -m pytest [any arguments]` in this project"),
    ]
    results = model.requests[-1].results
    assert all("[Exit code 0.]" in result for result in results[: len(EXPLORING)])
    failing, _, chosen, whole, _ = results[-5:]
    assert "1 failed" in failing and "[Exit code 1. `python -m pytest" in failing
    assert "[Exit code 0.]" in chosen and "451 passed" in whole and "[Exit code 0.]" in whole
