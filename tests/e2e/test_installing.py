"""hermesd as other people get it and drive it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.installation import commit_all, git
from tests.support.model import call
from tests.workspace.scenes import replace, turn, write

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.system)])
def test_an_installed_copy_completes_an_edit(fresh, model, project, tmp_path, source):
    clone, venv = tmp_path / "clone", tmp_path / "venv"
    for name in ("hermesd", "skills", "editors/neovim", "editors/zed"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--quiet"]
    if source == "git":
        commit_all(clone)
        subprocess.run([*install, "-c", ROOT / "requirements.lock", f"git+{clone.as_uri()}"], check=True)
    else:
        subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", clone], check=True)
        subprocess.run([*install, "--no-deps", *clone.glob("dist/*.whl")], check=True)
        # It borrows our dependencies. The link to the checkout is a .pth file there, which is not followed.
        (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    shutil.rmtree(clone)
    fresh.program = str(venv / "bin/hermesd")
    path = write(project, a="one\n")
    turn(fresh.editor(), model, replace("a", "one", "two"))
    assert path.read_text() == "two\n"
    assert {Path(skill["path"]).is_relative_to(venv) for skill in fresh.json("skills", "list")} == {True}


@pytest.mark.system
@pytest.mark.parametrize("route", [[], ["--no-fs"]], ids=["editor", "disk"])
def test_acpx_reads_edits_and_tests(fresh, model, project, route):
    write(
        project,
        sum_py="def add(a, b):\n    return a - b\n",
        check_py="import sum\nassert sum.add(1, 2) == 3\nprint('passed')\n",
    )
    commit_all(project)
    test = call("terminal", command=f"{sys.executable} -B check.py")
    model.script(call("read_file", path="sum.py"), replace("sum.py", "a - b", "a + b"), test, "It adds now.")
    command = [programs.npm("acpx@0.19.1") / "acpx", "--agent", f"{fresh.program} --stdio", "--cwd", project, *route]
    env = fresh.env | {"PATH": f"{programs.conda('nodejs=22') / 'bin'}:{fresh.env['PATH']}"}
    done = subprocess.run(
        [*command, "--approve-all", "exec", "Mend add"], env=env, input="", capture_output=True, text=True
    )
    assert (done.returncode, "It adds now." in done.stdout) == (0, True), done.stderr
    assert ("passed" in model.result, git(project, "status", "--short")) == (True, " M sum.py\n")
