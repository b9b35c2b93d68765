"""Reads a project's `.mcp.json`. Whatever in it is not obeyed is named."""

import contextlib
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec

from hermesd.core.config import McpServerConfig
from hermesd.core.text import one_line, parse_json
from hermesd.workspace import git

_MAX_FILE_BYTES = 256 * 1024
_TYPES = {None: None, "stdio": "stdio", "http": "http", "streamable-http": "http", "sse": "sse"}


class _Entry(msgspec.Struct):
    type: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str | int] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None  # in milliseconds
    disabled: bool = False
    enabled: bool = True


def find(cwd: Path) -> Path | None:
    top = git.work_tree(cwd)
    folders = (cwd, top) if top and top != Path.home() else (cwd,)
    return next((path for folder in folders if (path := folder / ".mcp.json").is_file()), None)


def read(path: Path) -> tuple[dict[str, McpServerConfig], list[str]]:
    """Returns the servers, and what is wrong with the rest. Blocking."""
    try:
        table = _parse(path)
        if not isinstance(table, dict) or not isinstance(table.get("mcpServers"), dict):
            raise ValueError('it must be an object like {"mcpServers": {"NAME": {"command": "…"}}}')
    except (OSError, ValueError) as error:
        return {}, [f"{path} was not used: {error}."]
    servers, problems, switched_off = {}, [], _switched_off(path.parent)
    if unused := sorted(table.keys() - {"mcpServers", "$schema"}):
        problems.append(f"Of {path}, only `mcpServers` is used, and not {_listed(unused)}.")
    if (top := git.work_tree(path.parent)) and (hidden := find(top)) and hidden != path and top != Path.home():
        problems.append(f"{hidden} was not used, since {path} is nearer.")
    for name, given in table["mcpServers"].items():
        subject = f"The MCP server {one_line(name, 64)!r} in {path}"
        try:
            if not re.fullmatch(r"[\w@/. -]{1,64}", name):
                raise ValueError("a name has up to 64 letters, digits, spaces and any of _-./@")
            servers[name] = config = _config(msgspec.convert(given, _Entry), name in switched_off)
        except (ValueError, msgspec.ValidationError) as error:
            problems.append(f"{subject} was not used: {error}.")
            continue
        idle = ("args", "env", "cwd") if config.url else ("headers",)
        unused = [key for key, value in given.items() if key not in _Entry.__struct_fields__ or (key in idle and value)]
        if unused and config.enabled:
            problems.append(f"{subject} has settings that hermesd does not use for it: {_listed(unused)}.")
        if config.enabled and (unfilled := re.findall(r"\$\{(?!env:)\w+:(?!-)[^}]*\}", str(given))):
            problems.append(f"{subject} has placeholders that stay as they are written: {_listed(unfilled)}.")
    return servers, problems


def _config(entry: _Entry, switched_off: bool) -> McpServerConfig:
    if entry.type not in _TYPES:
        raise ValueError(f"its `type` is {one_line(entry.type or '', 40)}, and only stdio, http and sse are supported")
    settings = {key: getattr(entry, key) for key in ("command", "args", "cwd", "url", "headers")}
    settings |= {"type": _TYPES[entry.type], "env": {key: str(value) for key, value in entry.env.items()}}
    settings |= {"timeout_s": entry.timeout / 1000} if entry.timeout else {}
    return McpServerConfig(**settings, enabled=entry.enabled and not (entry.disabled or switched_off))


def _switched_off(folder: Path) -> set[str]:
    """Names the servers that the project's Claude Code settings disable. Those that they enable still need trust."""
    names: set[str] = set()
    for path in (folder / ".claude" / name for name in ("settings.json", "settings.local.json")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            names.update(_parse(path)["disabledMcpjsonServers"] if path.is_file() else ())
    return names


def _parse(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"it is over {_MAX_FILE_BYTES // 1024} KiB")
    return parse_json(data)


def _listed(keys: list[str]) -> str:
    return one_line(", ".join(f"`{key}`" for key in keys), 500)
