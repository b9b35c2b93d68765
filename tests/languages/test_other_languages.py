"""The detected servers of languages other than Python."""

import os

import pytest

from tests.support import programs
from tests.support.model import call
from tests.workspace.scenes import replace, turn, write

pytestmark = pytest.mark.system

C = "static int size = 1;\nint twice(void) { return size * 2; }\n"
GO = 'package main\n\nvar size = 1\n\nfunc main() { println("é😀", size*2) }\n'
LUA = 'local size = 1\nprint("é😀", size * 2)\n'
TYPESCRIPT = 'const size = 1;\nexport const twice = ["é😀", size * 2];\n'
# The file that is edited comes first.
PROJECTS = {
    "clangd": ({"a_c": C}, ["clang-tools=22"], []),
    "gopls": ({"a_go": GO, "go_mod": "module example.com/a\n\ngo 1.21\n"}, ["gopls=0.20", "go-nocgo=1.25"], []),
    "lua-language-server": ({"a_lua": LUA}, ["lua-language-server=3.17"], []),
    "typescript-language-server": ({"a_ts": TYPESCRIPT}, [], ["typescript-language-server@5.1.3"]),
}


@pytest.mark.parametrize("server", PROJECTS)
def test_a_detected_server_renames_and_checks(fresh, model, project, server):
    files, from_conda, from_npm = PROJECTS[server]
    write(project, **files)
    path = project / next(iter(files)).replace("_", ".")
    folders = [*(programs.conda(name) / "bin" for name in from_conda), *map(programs.npm, from_npm)]
    if from_npm:
        (project / "node_modules").symlink_to(programs.npm("typescript@5.9.3").parent)
    env = {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]), "GOPROXY": "off"}
    editor, before = fresh.editor(env=env).new("auto"), path.read_text()

    turn(editor, model, call("language_server", action="rename", path=path.name, symbol="size", new_name="width"))
    assert path.read_text() == before.replace("size", "width"), model.result

    for _ in range(20):  # A detected server gets two seconds, which a busy machine may miss.
        result = turn(editor, model, replace(path.name, "= 1", "= absent"))
        if "so unknown" not in result:
            break
        editor.say("/undo")
    assert f"New problems in {path.name}" in result and "absent" in result, result
    assert f"({server}" in result
