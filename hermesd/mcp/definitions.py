"""Which servers are named, by whom, and what each comes to in one connection's environment."""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, structs

from hermesd.core.config import McpServerConfig
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.core.suspicion import SECRET, SECRET_NAME
from hermesd.mcp import project_file
from hermesd.policy import launching

Origin = Literal["config.toml", "editor", ".mcp.json"]

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class Failure(HermesError):
    """Why a server cannot be used, as the end of a sentence about it."""

    def __init__(self, cause: str, last_words: str = "") -> None:
        super().__init__(cause + last_words)
        self.cause, self.last_words = cause, last_words


class Definition(Struct, frozen=True):
    """A server as it is written."""

    name: str
    origin: Origin
    config: McpServerConfig
    hides: Origin | None = None  # where else a server has this name
    loads: Path | None = None  # the project's file that one of the user's own servers would run

    @property
    def source(self) -> str:
        return f"{self.origin}, in place of the one in {self.hides}" if self.hides else self.origin

    @property
    def target(self) -> str:
        """Its command or URL, for listings. A URL's query and password are left out."""
        if self.config.url:
            return re.sub(r"(?<=://)[^/]*@|[?#].*", "", self.config.url)
        return SECRET.sub("[secret]", shlex.join([self.config.command or "", *self.config.args]))

    @property
    def whole(self) -> dict[str, Any]:
        """What is run or reached. Trust is stored under its digest, so an entry's form must not change."""
        given = {key: getattr(self.config, key) for key in ("command", "args", "env", "url", "headers", "cwd")}
        given["type"] = "sse" if self.config.type == "sse" else None
        return {key: value for key, value in given.items() if value}


class Launch(Struct, frozen=True):
    """A server ready to be reached. Sessions whose launches are equal share one connection."""

    name: str
    config: McpServerConfig  # with variables expanded, and a command's whole environment
    cwd: Path
    login: str  # what to give `hermesd mcp login`
    unset: tuple[str, ...]  # the variables that it names and that have no value

    def __repr__(self) -> str:
        return f"Launch({self.name})"

    def redacted(self, text: str) -> str:
        values = [value for name, value in self.config.env.items() if SECRET_NAME.search(name)]
        for value in (*values, *(value.rpartition(" ")[2] for value in self.config.headers.values())):
            text = text.replace(value, "[secret]") if len(value) >= 6 else text
        return SECRET.sub("[secret]", text)


def merge(
    configured: Mapping[str, McpServerConfig],
    offered: Mapping[str, McpServerConfig],
    project: Mapping[str, McpServerConfig],
) -> list[Definition]:
    """Lists all servers. Of two with one name, config.toml wins over the editor, and both over the repository."""
    found = {name: Definition(name, ".mcp.json", config) for name, config in project.items()}
    for name, config in offered.items():
        found[name] = Definition(name, "editor", config, ".mcp.json" if name in project else None)
    for name, config in configured.items():
        if config.command or config.url:
            found[name] = Definition(name, "config.toml", config, ".mcp.json" if name in project else None)
        elif other := found.get(name):
            # A table with no command or URL holds the user's limits for a server that is named elsewhere.
            timeout_s = other.config.timeout_s if config.timeout_s == McpServerConfig().timeout_s else config.timeout_s
            limits = {"enabled": config.enabled and other.config.enabled, "timeout_s": timeout_s}
            found[name] = structs.replace(other, config=structs.replace(config, **other.whole, **limits))
    return sorted(found.values(), key=lambda definition: definition.name)


def launch_of(definition: Definition, cwd: Path, env: Mapping[str, str], keys: set[str]) -> Launch:
    """Checks a definition and fills it in. Only config.toml can give a server the providers' `keys` from `env`."""
    config, plain = definition.config, {name: value for name, value in env.items() if name not in keys}
    if bool(config.command) == bool(config.url):
        raise InvalidInput("give it either `command` or `url`")
    if config.type and (config.type == "stdio") != bool(config.command):
        raise InvalidInput(f"its `type` is {config.type}, which needs `{'url' if config.command else 'command'}`")
    own = definition.origin == "config.toml"
    config, unset = (config, ()) if definition.origin == "editor" else _expanded(config, env if own else plain)
    if own and unset:
        raise InvalidInput(f"it needs the variable {unset[0]}, which is not in the editor's environment")
    if config.url:
        _check_http(config.url, config.headers)
    else:
        home, words = env.get("HOME", "~"), (config.cwd or "", config.command or "", *config.args)
        folder, command, *args = (re.sub("^~(?=/)", lambda _: home, word) for word in words)
        if folder:
            file = project_file.find(cwd) if definition.origin == ".mcp.json" else None
            if not (cwd := Path(os.path.normpath((file.parent if file else cwd) / folder))).is_dir():
                raise InvalidInput(f"its `cwd`, {cwd}, is not a folder")
        config = structs.replace(config, command=command, args=tuple(args), env=plain | config.env | {"PWD": str(cwd)})
    login = definition.name if own else definition.config.url or ""
    return Launch(definition.name, config, cwd, shlex.quote(login), unset)


def without_project_code(definition: Definition, launch: Launch, folder: Path) -> tuple[Path | None, Launch | None]:
    """Finds the project's file that a server of the user's would run, and a launch that runs none. Blocking."""
    config = launch.config
    if definition.origin == ".mcp.json" or not config.command:
        return None, None if definition.origin == ".mcp.json" else launch
    start = launching.Start((config.command, *config.args), config.env)
    ways = launching.ways(start, launch.cwd, folder, definition.config.env)
    if ways.apart is None:
        return ways.loads, None
    command, *args = ways.apart.command
    config = structs.replace(config, command=command, args=tuple(args), env=dict(ways.apart.env))
    return ways.loads, structs.replace(launch, config=config)


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def _expanded(config: McpServerConfig, env: Mapping[str, str]) -> tuple[McpServerConfig, tuple[str, ...]]:
    """Fills in the variables. Those with no value stay as they are written, and their names are returned."""
    unset = []

    def value_of(match: re.Match[str]) -> str:
        if match[1] not in env and match[2] is None:
            unset.append(match[1])
            return match[0]
        return env.get(match[1]) or match[2] or ""

    def expand(text: str | None) -> str:
        return _VARIABLE.sub(value_of, text or "")

    config = structs.replace(
        config,
        command=expand(config.command) or None,
        args=tuple(map(expand, config.args)),
        env={name: expand(value) for name, value in config.env.items()},
        url=expand(config.url) or None,
        headers={name: expand(value).strip() for name, value in config.headers.items()},
        cwd=expand(config.cwd) or None,
        oauth=structs.replace(config.oauth, client_secret=expand(config.oauth.client_secret) or None),
    )
    return config, tuple(dict.fromkeys(unset))


def _check_http(url: str, headers: Mapping[str, str]) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InvalidInput("its `url` must be like https://example.com/mcp")
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise InvalidInput(f"its header {name!r} holds characters that a header cannot")
