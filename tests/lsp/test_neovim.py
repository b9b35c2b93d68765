import subprocess
from pathlib import Path

import pytest

from tests.languages.servers import configure
from tests.support import programs
from tests.support.installation import BIN
from tests.workspace.scenes import replace, write

pytestmark = pytest.mark.editors


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_stock_neovim_fixes_a_diagnostic_in_an_unsaved_buffer(hermesd, model, project, end):
    configure(hermesd, "ruff")
    path = write(project, a_py=f"size = 1{end}")
    model.script(replace("a.py", "sise", "size"), "Fixed.")
    nvim, script = programs.conda("nvim=0.12") / "bin" / "nvim", Path(__file__).with_name("fix.lua")
    command = [nvim, "--clean", "--headless", "-l", script, hermesd.program, BIN / "ruff", path]
    done = subprocess.run(command, cwd=project, env=hermesd.env, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    assert (project / "a.py.buffer").read_bytes().decode() == f'size = 1{end}print("😀", size){end}'
    assert path.read_bytes().decode() == f"size = 1{end}"
    assert "Undefined name `sise`" in model.requests[0].text
    assert "not saved" in model.result
