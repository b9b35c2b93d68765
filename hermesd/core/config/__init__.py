"""The shape of config.toml, and errors that name the mistake."""

import difflib
import tomllib
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, inspect

from hermesd.core.config.mcp import McpServerConfig
from hermesd.core.config.terminal import TerminalConfig
from hermesd.core.config.web import WebConfig
from hermesd.core.errors import InvalidInput

Mode = Literal["ask", "accept-edits", "plan", "auto"]
Effort = Literal["default", "none", "low", "medium", "high", "xhigh", "max"]
Api = Literal["chat", "responses", "anthropic", "bedrock"]
ToolFormat = Literal["native", "hermes", "llama", "mistral", "deepseek", "glm", "kimi", "prompted"]

MODES: dict[Mode, str] = {
    "ask": "Reads and read-only commands run; everything else asks",
    "accept-edits": "Edits in the workspace run too",
    "plan": "Changes nothing",
    "auto": "Everything runs but dangerous commands",
}
EFFORTS: tuple[Effort, ...] = get_args(Effort)

_Tokens = Annotated[int, Meta(gt=0)]
_Positive = Annotated[float, Meta(gt=0)]
_Dollars = Annotated[float, Meta(ge=0)]


class Price(Struct, frozen=True):
    """US dollars per million tokens."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None


class Traits(Struct, frozen=True):
    """Facts about a model. None means unknown, so that one source can fill the gaps of another."""

    context_window: _Tokens | None = None
    max_output_tokens: _Tokens | None = None
    vision: bool | None = None
    tool_format: ToolFormat | None = None
    price: Price | None = None


class ProviderConfig(Traits, frozen=True):
    api: Api | None = None
    base_url: str | None = None
    api_key_env: tuple[str, ...] | str | None = None
    region: str | None = None
    stall_timeout_s: _Positive | None = None
    models: dict[str, Traits] = {}


class ModelConfig(Struct, frozen=True):
    main: str | None = None
    auxiliary: str | None = None
    fallback: tuple[str, ...] = ()
    effort: Effort = "default"
    titles: bool = True
    turn_cost_limit_usd: _Positive | None = None
    compactor: str | None = None  # a plugin's


class LanguageServerConfig(Struct, frozen=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    extensions: tuple[str, ...]
    wait_s: _Positive = 2


class DaemonConfig(Struct, frozen=True):
    idle_exit_s: _Positive = 1800
    child_idle_s: _Positive = 600


class LearningConfig(Struct, frozen=True):
    reflect: bool = True
    daily_reflections: Annotated[int, Meta(ge=0)] = 50
    curate: bool = True
    embeddings: bool = False


class SkillsConfig(Struct, frozen=True):
    disabled: tuple[str, ...] = ()


class Switches(Struct, frozen=True):
    """Names of tools and toolsets."""

    disabled: tuple[str, ...] = ()
    enabled: tuple[str, ...] = ()


class ToolsConfig(Switches, frozen=True):
    sets: dict[str, tuple[str, ...]] = {}
    projects: dict[str, Switches] = {}  # by folder


class DelegationConfig(Struct, frozen=True):
    max_steps: Annotated[int, Meta(gt=0)] = 50
    max_parallel: Annotated[int, Meta(gt=0)] = 3
    max_depth: Annotated[int, Meta(gt=0, le=5)] = 1
    model: str | None = None


class Config(Struct, frozen=True):
    model: ModelConfig = ModelConfig()
    providers: dict[str, ProviderConfig] = {}
    language_servers: dict[str, LanguageServerConfig] = {}
    daemon: DaemonConfig = DaemonConfig()
    learning: LearningConfig = LearningConfig()
    skills: SkillsConfig = SkillsConfig()
    tools: ToolsConfig = ToolsConfig()
    delegation: DelegationConfig = DelegationConfig()
    mcp_servers: dict[str, McpServerConfig] = {}
    web: WebConfig = WebConfig()
    terminal: TerminalConfig = TerminalConfig()


_SHAPE = inspect.type_info(Config)


def parse_config(text: str, source: str) -> Config:
    try:
        table = tomllib.loads(text)
        _check(table, _SHAPE, "")
        return msgspec.convert(table, Config)
    except (tomllib.TOMLDecodeError, InvalidInput, RecursionError) as error:
        raise InvalidInput(f"{source}: {error}") from None
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{source}: {str(error).replace('`$.', '`')}") from None


def _check(value: Any, shape: inspect.Type, where: str) -> None:
    """Finds the mistakes for which msgspec's own message would not offer the fix."""
    if isinstance(shape, inspect.UnionType):
        for member in shape.types:
            _check(value, member, where)
    elif isinstance(shape, inspect.LiteralType) and value not in shape.values:
        raise InvalidInput(f"`{where[1:]}` is {value!r}, but must be one of: {', '.join(map(str, shape.values))}")
    elif isinstance(shape, inspect.DictType) and isinstance(value, dict):
        for key, item in value.items():
            _check(item, shape.value_type, f"{where}.{key}")
    elif isinstance(shape, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field.type for field in shape.fields}
        for key, item in value.items():
            if key not in fields:
                (nearest,) = difflib.get_close_matches(key, fields, n=1, cutoff=0)
                raise InvalidInput(f"unknown key `{f'{where}.{key}'[1:]}`; the nearest valid one is `{nearest}`")
            _check(item, fields[key], f"{where}.{key}")
