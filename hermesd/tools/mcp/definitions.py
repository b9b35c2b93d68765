"""Which servers are named, by whom, and what each comes to in one connection's environment."""

import hashlib
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, structs

from hermesd.core.config.mcp import McpServerConfig
from hermesd.core.errors import InvalidInput
from hermesd.core.suspicion import SECRET, SECRET_NAME
from hermesd.core.text import one_line, parse_json
from hermesd.workspace import git

Origin = Literal["config.toml", "editor", ".mcp.json"]

_MAX_FILE_BYTES = 256 * 1024
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class Definition(Struct, frozen=True):
    """A server as it is written."""

    name: str
    origin: Origin
    config: McpServerConfig

    @property
    def target(self) -> str:
        """For listings. A URL's query and password are left out."""
        if self.config.url:
            return re.sub(r"(?<=://)[^/]*@|[?#].*", "", self.config.url)
        return SECRET.sub("[secret]", shlex.join([self.config.command or "", *self.config.args]))

    @property
    def whole(self) -> dict[str, Any]:
        """All that a repository's file can say. Trust is stored under its digest, so this form must not change."""
        given = {key: getattr(self.config, key) for key in ("command", "args", "env", "url", "headers")}
        return {key: value for key, value in given.items() if value}


class Launch(Struct, frozen=True):
    """A server ready to be reached. Sessions whose launches are equal share one connection."""

    name: str
    config: McpServerConfig  # with variables expanded, and a command's whole environment
    cwd: Path
    login: str  # what to give `hermesd mcp login`

    def __repr__(self) -> str:
        return f"Launch({self.name})"

    def redacted(self, text: str) -> str:
        values = [value for name, value in self.config.env.items() if SECRET_NAME.search(name)]
        for value in (*values, *(value.rpartition(" ")[2] for value in self.config.headers.values())):
            text = text.replace(value, "[secret]") if len(value) >= 6 else text
        return SECRET.sub("[secret]", text)


class _Entry(Struct):
    type: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str | int] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    disabled: bool = False


def project_file(cwd: Path) -> Path | None:
    top = git.work_tree(cwd)
    folders = (cwd, top) if top and top != Path.home() else (cwd,)
    return next((path for folder in folders if (path := folder / ".mcp.json").is_file()), None)


def read_project_file(path: Path) -> tuple[dict[str, McpServerConfig], list[str]]:
    """The servers, and what is wrong with the rest. Blocking."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ValueError(f"it is over {_MAX_FILE_BYTES // 1024} KiB")
        table = parse_json(data)
        if not isinstance(table, dict) or not isinstance(table.get("mcpServers"), dict):
            raise ValueError('it must be an object like {"mcpServers": {"NAME": {"command": "…"}}}')
    except (OSError, ValueError) as error:
        return {}, [f"{path} was not used: {error}."]
    servers, problems = {}, []
    for name, given in table["mcpServers"].items():
        try:
            entry = msgspec.convert(given, _Entry)
            if not re.fullmatch(r"[\w@/. -]{1,64}", name):
                raise ValueError("a name has up to 64 letters, digits, spaces and any of _-./@")
            if entry.type not in (None, "stdio", "http", "streamable-http"):
                raise ValueError("only stdio and streamable HTTP are supported")
        except (ValueError, msgspec.ValidationError) as error:
            problems.append(f"The MCP server {one_line(name, 64)!r} in {path} was not used: {error}.")
            continue
        env = {key: str(value) for key, value in entry.env.items()}
        servers[name] = McpServerConfig(entry.command, entry.args, env, entry.url, entry.headers, not entry.disabled)
    return servers, problems


def merge(
    configured: Mapping[str, McpServerConfig],
    offered: Mapping[str, McpServerConfig],
    project: Mapping[str, McpServerConfig],
) -> list[Definition]:
    """Of two with one name, the user's config wins over the editor's, and both over the repository's."""
    found: dict[str, Definition] = {}
    sources: dict[Origin, Mapping[str, McpServerConfig]] = {"editor": offered, ".mcp.json": project}
    for origin, servers in sources.items():
        for name, config in servers.items():
            found.setdefault(name, Definition(name, origin, config))
    for name, config in configured.items():
        if config.command or config.url:
            found[name] = Definition(name, "config.toml", config)
        elif other := found.get(name):
            # A table with no command or URL holds the user's limits for a server that is named elsewhere.
            found[name] = Definition(name, other.origin, structs.replace(config, **other.whole))
    return sorted(found.values(), key=lambda definition: definition.name)


def launch_of(definition: Definition, cwd: Path, env: Mapping[str, str], keys: set[str]) -> Launch:
    """`keys` names the providers' key variables, which a server gets only where the user's own config says so."""
    config, plain = definition.config, {name: value for name, value in env.items() if name not in keys}
    if bool(config.command) == bool(config.url):
        raise InvalidInput("give it either `command` or `url`")
    if definition.origin != "editor":
        config = _expanded(config, env if definition.origin == "config.toml" else plain)
    if config.url:
        _check_http(config.url, config.headers)
    else:
        home = env.get("HOME", "~")
        command, *args = (re.sub("^~(?=/)", lambda _: home, word) for word in (config.command or "", *config.args))
        config = structs.replace(config, command=command, args=tuple(args), env=plain | config.env | {"PWD": str(cwd)})
    login = definition.name if definition.origin == "config.toml" else definition.config.url or ""
    return Launch(definition.name, config, cwd, shlex.quote(login))


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def _expanded(config: McpServerConfig, env: Mapping[str, str]) -> McpServerConfig:
    def value_of(match: re.Match[str]) -> str:
        if match[1] not in env and match[2] is None:
            raise InvalidInput(f"it needs the variable {match[1]}, which is not in the editor's environment")
        return env.get(match[1]) or match[2] or ""

    def expand(text: str | None) -> str:
        return _VARIABLE.sub(value_of, text or "")

    return structs.replace(
        config,
        command=expand(config.command) or None,
        args=tuple(map(expand, config.args)),
        env={name: expand(value) for name, value in config.env.items()},
        url=expand(config.url) or None,
        headers={name: expand(value).strip() for name, value in config.headers.items()},
        oauth=structs.replace(config.oauth, client_secret=expand(config.oauth.client_secret) or None),
    )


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
