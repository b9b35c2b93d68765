import pytest

from hermesd.core.config import LanguageServerConfig
from hermesd.languages.detection import servers_for


def install(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).touch(0o755)
    return str(folder / name)


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("a.py", "pyright-langserver"),
        ("a.tsx", "typescript-language-server"),
        ("a.rs", "rust-analyzer"),
        ("a.go", "gopls"),
        ("a.c", "clangd"),
        ("a.lua", "lua-language-server"),
    ],
)
def test_an_installed_server_is_detected(tmp_path, project, name, program):
    env = {"PATH": str(tmp_path / "bin")}
    assert servers_for(project / name, project, {}, env) == []
    installed = install(tmp_path / "bin", program)
    assert [(x.command[0], x.detected) for x in servers_for(project / name, project, {}, env)] == [(installed, True)]


def test_config_comes_before_the_projects_own_server_and_that_before_the_path(tmp_path, project):
    install(tmp_path / "bin", "ruff")
    own, env = install(project / ".venv" / "bin", "ruff"), {"PATH": str(tmp_path / "bin")}
    assert [x.command[0] for x in servers_for(project / "a.py", project, {}, env)] == [own]
    named = {"mine": LanguageServerConfig(("mine",), (".py",))}
    assert [(x.name, x.detected) for x in servers_for(project / "a.py", project, named, env)] == [("mine", False)]
