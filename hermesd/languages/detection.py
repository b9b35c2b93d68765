"""Which language servers apply to a file: those in config, else those that are installed."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from hermesd.core.config import LanguageServerConfig

_SCRIPTS = {".ts": "typescript", ".mts": "typescript", ".cts": "typescript", ".tsx": "typescriptreact"}
_SCRIPTS |= {".js": "javascript", ".mjs": "javascript", ".cjs": "javascript", ".jsx": "javascriptreact"}
_C = {".c": "c", ".h": "c", **dict.fromkeys((".cc", ".cpp", ".cxx", ".hpp", ".hh"), "cpp")}
_PYTHON = {".py": "python", ".pyi": "python"}
# For each role, the candidates in order of preference.
_ROLES: list[tuple[dict[str, str], list[str]]] = [
    (_PYTHON, ["ty server", "basedpyright-langserver --stdio", "pyright-langserver --stdio", "pylsp"]),
    (_PYTHON, ["ruff server"]),
    (_SCRIPTS, ["typescript-language-server --stdio", "vtsls --stdio"]),
    ({".rs": "rust"}, ["rust-analyzer"]),
    ({".go": "go"}, ["gopls"]),
    (_C, ["clangd"]),
    ({".lua": "lua"}, ["lua-language-server"]),
]
_PROJECT_FOLDERS = (".venv/bin", "venv/bin", "node_modules/.bin")


class ServerSpec(Struct, frozen=True):
    name: str
    command: tuple[str, ...]
    wait_s: float = 2
    detected: bool = False
    env: tuple[tuple[str, str], ...] = ()  # the variables that differ from the editor's


def is_known(path: Path) -> bool:
    return any(path.suffix in ids for ids, _ in _ROLES)


def language_of(path: Path) -> str:
    return next((ids[path.suffix] for ids, _ in _ROLES if path.suffix in ids), path.suffix.removeprefix("."))


def family_of(path: Path) -> str:
    """The same for files that one server looks at together, such as .c and .h."""
    return next((min(ids) for ids, _ in _ROLES if path.suffix in ids), path.suffix)


def servers_for(
    path: Path, root: Path, configured: Mapping[str, LanguageServerConfig], env: Mapping[str, str]
) -> list[ServerSpec]:
    named = [
        ServerSpec(name, server.command, server.wait_s)
        for name, server in configured.items()
        if any(path.name.endswith("." + extension.lstrip("*.")) for extension in server.extensions)
    ]
    roles = [candidates for ids, candidates in _ROLES if path.suffix in ids]
    if named or not roles:
        return named
    folders = [str(root / folder) for folder in _PROJECT_FOLDERS] + env.get("PATH", "").split(os.pathsep)
    search_path = os.pathsep.join(filter(os.path.isabs, folders))
    found = []
    for candidates in roles:
        for program, *arguments in map(str.split, candidates):
            if executable := shutil.which(program, path=search_path):
                found.append(ServerSpec(program, (executable, *arguments), detected=True))
                break
    return found
