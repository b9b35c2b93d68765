"""Model and MCP settings, from config.yaml and .env. They only ever fill gaps in config.toml."""

import os
import re
import shlex
import tomllib
from typing import Any

import tomlkit
import yaml
from tomlkit.exceptions import TOMLKitError

from hermesd.cli.hermes_import.job import ImportJob, items, read_text, table
from hermesd.core.config import EFFORTS, parse_config
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.providers.keys import store_key, stored_key
from hermesd.providers.presets import presets, provider_named
from hermesd.settings import config_path, config_text
from hermesd.workspace import diffing, disk
from hermesd.workspace.content import Content
from hermesd.workspace.lines import to_lf

Table = dict[str, Any]

_PROVIDERS = {"openai-api": "openai", "google": "gemini", "claude": "anthropic", "glm": "zai", "llama.cpp": "llamacpp"}
_APIS = {"chat_completions": "chat", "codex_responses": "responses", "anthropic_messages": "anthropic"}
_EFFORTS = {"minimal": "low", "ultra": "max", "false": "none"}
_TAKEN = {"model", "providers", "custom_providers", "fallback_providers", "fallback_model", "mcp_servers", "skills"}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)\}")
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*(?:"(.*?)"|'(.*?)'|(\S*))""", re.MULTILINE)


def _read_settings(job: ImportJob) -> Table:
    path = job.source / "config.yaml"
    try:
        settings = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # The error itself quotes the line, which may hold a key.
        raise InvalidInput(f"{path} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}.") from None
    if settings is not None and not isinstance(settings, dict):
        raise InvalidInput(f"{path} must hold keys and values.")
    return table(settings)


def import_settings(job: ImportJob) -> None:
    job.settings = settings = _read_settings(job)
    editor = _ConfigEditor(job)
    _Models(editor, settings).import_all()
    for name, server in table(settings.get("mcp_servers")).items():
        try:
            _import_server(editor, name, table(server))
        except HermesError as error:
            job.skip(f"mcp_servers.{name}", str(error))
    editor.save()
    if rest := sorted(name for name in settings.keys() - _TAKEN if not name.startswith("_")):
        job.skip(f"other settings under {', '.join(rest)}", "only models, their effort and MCP servers carry over")


class _ConfigEditor:
    """config.toml with our additions. Each is checked alone, so that one bad setting costs no other."""

    def __init__(self, job: ImportJob) -> None:
        self.job = job
        self.path = config_path(job.home)
        self.text = self._original = config_text(job.home)
        self.config = parse_config(self.text, str(self.path))
        self.env = {
            found[1]: "".join(found.groups("")[1:]) for found in _ASSIGNMENT.finditer(read_text(job.source / ".env"))
        }
        self.keys: dict[str, str] = {}  # to store, by provider
        self.private = False  # whether what was added may hold a secret
        self._added: list[tuple[str, str, str]] = []

    def may_add(self, section: str, name: str, value: object = None) -> bool:
        """Says whether the setting may be added. If not, says why."""
        present = table(tomllib.loads(self.text).get(section)).get(name)
        if present is None and not self.job.is_recorded(section, name):
            return True
        before = self.job.is_recorded(section, name) or present == value
        self.job.skip(f"{section}.{name}", "imported before, or here already" if before else "you have your own")
        return False

    def add(self, section: str, name: str, value: object) -> None:
        expected = tomllib.loads(self.text)
        expected.setdefault(section, {})[name] = value
        try:
            document = tomlkit.parse(to_lf(self.text))
            document.setdefault(section, tomlkit.table(is_super_table=isinstance(value, dict)))[name] = value
            intact = tomllib.loads(text := tomlkit.dumps(document)) == expected
        except (TOMLKitError, ValueError):
            intact = False
        if not intact:
            raise InvalidInput(f"it cannot be added to `{section}` as {self.path} spells that; add it yourself")
        self.config, self.text = parse_config(text, "it is not valid here"), text
        self._added.append((section, name, "" if isinstance(value, dict) else f" = {tomlkit.item(value).as_string()}"))

    def save(self) -> None:
        job = self.job
        if self._added and not job.dry_run:
            real = self.path.resolve()
            found = disk.read(real)
            if config_text(job.home) != self._original:
                raise HermesError(f"{self.path} was edited meanwhile. Run this again.")
            if found and self.private and found[1].st_mode & 0o077:
                real.chmod(0o600)
                job.advise(f"only you can read {self.path} now, since a server's settings may hold a secret.")
            content = Content.decode(found[0]) if found else Content.new("")
            disk.write(real, content.with_text(diffing.with_endings_of(self._original, self.text)).data, 0o600)
        for section, name, shown in self._added:
            job.record(section, name)
            job.done(f"{section}.{name}{shown}")
        for provider, key in self.keys.items():
            where = "" if job.dry_run else f", into {store_key(job.home, provider, key)}"
            job.record("key", provider)
            job.done(f"the key for {provider}{where}")


class _Models:
    def __init__(self, editor: _ConfigEditor, settings: Table) -> None:
        self._editor = editor
        self._job = editor.job
        self._settings = settings
        listed = {_text(table(entry).get("name")): entry for entry in items(settings.get("custom_providers"))}
        self._named = {_slug(name): table(x) for name, x in (listed | table(settings.get("providers"))).items()}

    def import_all(self) -> None:
        settings, main = self._settings, self._settings.get("model")
        fallback = [*items(settings.get("fallback_providers")), *items(settings.get("fallback_model"))]
        summaries = table(table(settings.get("auxiliary")).get("compression"))
        for name, entries in (
            ("main", [main if isinstance(main, dict) else {"model": main}]),
            ("auxiliary", [summaries]),
            ("fallback", fallback),
        ):
            entries = [entry for entry in map(table, entries) if _model_name(entry)]
            if entries and self._editor.may_add("model", name):
                models = list(dict.fromkeys(filter(None, (self._try(f"model.{name}", entry) for entry in entries))))
                if models:
                    self._add(name, models if name == "fallback" else models[0])
        effort = _text(table(settings.get("agent")).get("reasoning_effort")).lower()
        if (effort := _EFFORTS.get(effort, effort)) in EFFORTS and self._editor.may_add("model", "effort", effort):
            self._add("effort", effort)
        for name, entry in self._named.items():
            if _address(entry):
                self._try(f"providers.{name}", {"provider": name})

    def _add(self, name: str, value: object) -> None:
        try:
            self._editor.add("model", name, value)
        except HermesError as error:
            self._job.skip(f"model.{name}", str(error))

    def _try(self, what: str, entry: Table) -> str | None:
        try:
            provider, model = self._provider(entry), _model_name(entry)
        except HermesError as error:
            self._job.skip(what, str(error))
            return None
        # Hermes Agent takes a model's name on OpenRouter for its maker's own API too.
        if provider in ("anthropic", "openai", "gemini", "deepseek"):
            model = model.rpartition("/")[2]
        return f"{provider}/{model.replace('.', '-') if provider == 'anthropic' else model}"

    def _provider(self, entry: Table) -> str:
        """Adds a model's provider and its key if need be, and returns our name for that provider."""
        editor = self._editor
        name = _slug(_text(entry.get("provider")).removeprefix("custom:")) or "auto"
        entry = self._named.get(name, {}) | {key: value for key, value in entry.items() if value}
        name, url = _PROVIDERS.get(name, name), self._expanded(_address(entry)).rstrip("/")
        key = self._expanded(_text(entry.get("api_key")))
        variable = _text(entry.get("key_env") or entry.get("api_key_env"))
        key = key or editor.env.get(variable or f"{name.upper().replace('-', '_')}_API_KEY", "")
        if name == "custom" and not url:
            url, key = editor.env.get("OPENAI_BASE_URL", "").rstrip("/"), key or editor.env.get("OPENAI_API_KEY", "")
        # A port on this machine does not say which program serves it.
        telling = {known: x.base_url for known, x in presets().items() if known == name or not x.self_hosted}
        same = (known for known, address in telling.items() if url and address in (url, url.removesuffix("/v1")))
        if usual := next(same, None):
            name = usual
        elif url and (name in ("auto", "custom", *presets(), *self._named) or key or variable):
            return self._own_provider("custom" if name == "auto" else name, url, entry, key, variable)
        elif name == "auto" and editor.env.get("OPENROUTER_API_KEY"):
            name = "openrouter"
        if name not in presets():
            raise InvalidInput(f"hermesd has no provider like {name!r}; `hermesd setup` offers those that it has")
        preset = presets()[name]
        if name in editor.config.providers and editor.config.providers[name].base_url:
            raise InvalidInput(f"your own [providers.{name}] leads to another server")
        key = key or next(filter(None, map(editor.env.get, preset.key_env)), "")
        found = key or any(map(os.environ.get, preset.key_env)) or stored_key(self._job.home, name)
        if preset.key_env and not preset.key_optional and not found:
            raise InvalidInput(f"there is no API key for {name}, and logins do not carry over; run `hermesd setup`")
        self._keep_key(name, key)
        return name

    def _own_provider(self, name: str, url: str, entry: Table, key: str, variable: str) -> str:
        """Adds a provider that is no preset. Under a name that is in use, it would get a key of the user's."""
        editor = self._editor
        for known, provider in editor.config.providers.items():
            if (provider.base_url or "").rstrip("/") == url:
                self._keep_key(known, key)
                return known
        in_use = name in presets() or name in editor.config.providers or stored_key(self._job.home, name)
        if in_use and not self._job.is_recorded("providers", name):
            name = f"hermes-{name}"
        if name in editor.config.providers or self._job.is_recorded("providers", name):
            raise InvalidInput(f"its provider was imported before, or you have your own [providers.{name}]")
        mode = _text(entry.get("api_mode") or entry.get("transport"))
        api = _APIS.get(mode, "anthropic" if url.endswith("/anthropic") else "chat")
        settings: Table = {"api": api, "base_url": url}
        if variable and not key:
            settings["api_key_env"] = [variable]
        if (window := re.sub("[,_]", "", _text(entry.get("context_length")))).isdecimal() and int(window):
            settings["context_window"] = int(window)
        provider_named(name, parse_config(tomlkit.dumps({"providers": {name: settings}}), "config"), {})
        editor.add("providers", name, settings)
        self._keep_key(name, key)
        return name

    def _keep_key(self, name: str, key: str) -> None:
        # A placeholder that nothing fills is no key.
        if key and "${" not in key and not (self._job.is_recorded("key", name) or stored_key(self._job.home, name)):
            self._editor.keys.setdefault(name, key)

    def _expanded(self, text: str) -> str:
        return _VARIABLE.sub(lambda found: self._editor.env.get(found[1]) or os.environ.get(found[1]) or found[0], text)


def _import_server(editor: _ConfigEditor, name: str, server: Table) -> None:
    job, command, url = editor.job, _text(server.get("command")), _text(server.get("url"))
    if not (command or url):
        raise InvalidInput("it has neither a command nor a url")
    if url and _text(server.get("transport")).lower() == "sse":
        raise InvalidInput("it uses SSE; hermesd speaks stdio and streamable HTTP")
    settings: Table = {"url": url} if url else {"command": command}
    if arguments := None if url else server.get("args"):
        if isinstance(arguments, str):
            raise InvalidInput("its `args` must be a list")
        settings["args"] = [_text(argument, trim=False) for argument in items(arguments)]
    if values := table(server.get(field := "headers" if url else "env")):
        settings[field] = {key: _text(value, trim=False) for key, value in values.items()}
    for theirs, ours in (("timeout", "timeout_s"), ("connect_timeout", "connect_timeout_s")):
        if type(server.get(theirs)) in (int, float) and server[theirs] > 0:
            settings[ours] = server[theirs]
    if _is_off(table(server.get("sampling")).get("enabled")):
        settings["sampling"] = {"enabled": False}
    filtered = any(table(server.get("tools")).get(kind) for kind in ("include", "exclude"))
    if filtered or _is_off(server.get("enabled")):
        settings["enabled"] = False
    if not editor.may_add("mcp_servers", name, settings):
        return
    editor.add("mcp_servers", name, settings)
    editor.private = editor.private or bool(values)
    if filtered:
        job.advise(f"{name} comes disabled: you had limited its tools, and that does not carry over. See [tools].")
    if unset := sorted(set(_VARIABLE.findall(str(settings))) - os.environ.keys()):
        job.advise(f"{name} needs {', '.join(unset)} in your editor's environment; hermesd reads no .env file.")
    if _text(server.get("auth")).lower() == "oauth":
        job.advise(f"{name} needs a login: hermesd mcp login {shlex.quote(name)}")


def _text(value: object, *, trim: bool = True) -> str:
    """A YAML scalar as text."""
    if value is None or isinstance(value, dict | list):
        return ""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text.strip() if trim else text


def _is_off(value: object) -> bool:
    return _text(value).lower() in ("false", "no", "off", "0")


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name.strip().lower())


def _address(entry: Table) -> str:
    return _text(entry.get("base_url") or entry.get("baseUrl") or entry.get("url") or entry.get("api"))


def _model_name(entry: Table) -> str:
    return _text(entry.get("default") or entry.get("model"))
