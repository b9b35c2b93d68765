"""The tools by name: their schemas, and the reading of a call's arguments."""

import difflib
import inspect
import re
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from hermesd.core.entries import CallView, ToolCall
from hermesd.core.errors import InvalidInput, NotFound
from hermesd.core.text import one_line, parse_json
from hermesd.policy.gate import Effect, Reads
from hermesd.providers.exchange import Json, ToolSpec
from hermesd.tools import scripting, web
from hermesd.tools.code import LanguageServerTool
from hermesd.tools.conversing import Clarify, TodoTool
from hermesd.tools.delegating import DelegateTask
from hermesd.tools.editing import Patch, WriteFile
from hermesd.tools.reading import ReadFile
from hermesd.tools.remembering import MemoryTool, SessionSearch
from hermesd.tools.scheduling import CronJob
from hermesd.tools.searching import SearchFiles
from hermesd.tools.skills import SkillManage, SkillsList, SkillView
from hermesd.tools.terminal import ProcessTool, Terminal
from hermesd.tools.tool import Call, Host, Listing, Outcome, Tool

_MAX_FOUND = 5
# Validation reports these when they matter, and every request would pay for them.
_UNSAID = ("title", "default", "minimum", "maximum", "exclusiveMinimum", "minLength", "maxLength", "maxItems")


class ToolSearch(Tool, frozen=True):
    """Find further tools by keyword, with their arguments. Run them with tool_call."""

    name = "tool_search"
    query: str

    def view(self, cwd: Path) -> CallView:
        return CallView(f"Find tools: {one_line(self.query, 80)}", "search")

    async def effect(self, host: Host) -> Effect:
        return Reads()

    async def run(self, call: Call) -> Outcome:
        words = {word.removesuffix("s") for word in re.findall(r"[^\W_]+", self.query.lower())}

        def score(spec: ToolSpec) -> int:
            return sum(3 * (word in spec.name.lower()) + (word in spec.description.lower()) for word in words)

        specs = await call.host.unlisted_tools()
        found = sorted(filter(score, specs), key=score, reverse=True)[:_MAX_FOUND]
        if not found:
            return Outcome(
                f"Nothing matches. The further tools are: {one_line(', '.join(s.name for s in specs), 4000)}."
            )
        return Outcome("\n".join(msgspec.json.encode(spec).decode() for spec in found))


_TOOL_CALL = ToolSpec(
    "tool_call",
    "Run a tool that tool_search found.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name", "arguments"],
    },
)


class Registry:
    def __init__(self, listings: Iterable[Listing]) -> None:
        self.listings = {listing.spec.name: listing for listing in listings}
        self.names = {name for x in self.listings.values() for name in (x.spec.name, x.toolset)}  # with toolsets
        self.listed = (*(x.spec for x in self.listings.values() if x.listed), _TOOL_CALL)
        self.unlisted = tuple(x.spec for x in self.listings.values() if not x.listed)

    def parse(self, call: ToolCall) -> Tool:
        name, arguments = call.name, _object(call.arguments)
        if name == _TOOL_CALL.name:
            name, arguments = str(arguments.get("name")), _object(arguments.get("arguments") or {})
        if name not in self.listings:
            names = ", ".join(spec.name for spec in self.listed)
            raise NotFound(f"There is no tool {name[:80]!r}. The tools are: {names}.")
        return self.listings[name].build(arguments)


@cache
def builtin() -> tuple[Listing, ...]:
    toolsets: dict[str, tuple[type[Tool], ...]] = {
        "file": (ReadFile, WriteFile, Patch, SearchFiles, LanguageServerTool),
        "terminal": (Terminal, ProcessTool),
        "planning": (TodoTool, Clarify),
        "memory": (MemoryTool, SessionSearch),
        "skills": (SkillView, SkillsList, SkillManage),
        "delegation": (DelegateTask,),
        "schedules": (CronJob,),
        "web": web.TOOLS,
        "scripts": scripting.TOOLS,
        "": (ToolSearch,),
    }
    return tuple(listing_of(tool, toolset) for toolset, tools in toolsets.items() for tool in tools)


def listing_of(tool: type[Tool], toolset: str) -> Listing:
    (schema,), definitions = msgspec.json.schema_components([tool], ref_template="{name}")
    parameters = _plain(schema, definitions)
    parameters.pop("description", None)
    # Prose is joined into one line; the lines of an example stay apart.
    description = re.sub(r"\n(?![*@+ -])", " ", inspect.cleandoc(tool.__doc__ or ""))
    return Listing(
        ToolSpec(tool.name, description, parameters), partial(_build, tool, parameters), tool.listed, toolset
    )


def _plain(schema: Json, definitions: Json) -> Json:
    """Without references and unions, which some providers refuse."""
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"]], definitions)
    plain = {key: value for key, value in schema.items() if key not in _UNSAID and value != []}
    if choices := plain.pop("anyOf", None):
        choices = sorted((c for c in choices if c.get("type") != "null"), key=lambda c: c.get("type") != "string")
        return _plain(choices[0], definitions) | plain
    if "enum" in plain:
        plain["type"] = "string"
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    if "properties" in plain:
        plain["properties"] = {name: _plain(item, definitions) for name, item in plain["properties"].items()}
    return plain


def _object(value: Any) -> Json:
    try:
        parsed = parse_json(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InvalidInput(
            f"The arguments are not valid JSON ({error}), so nothing ran. Send the call again."
        ) from None
    if not isinstance(parsed, dict):
        raise InvalidInput("The arguments must be a JSON object.")
    return parsed


def _build(tool: type[Tool], schema: Json, arguments: Json) -> Tool:
    """Forgives what cannot change the meaning: nulls, numbers and lists sent as text, and extra arguments."""
    properties, given = schema.get("properties", {}), {}
    try:
        for name, value in arguments.items():
            if name not in properties:
                if (meant := difflib.get_close_matches(name.lower(), properties, n=1, cutoff=0.7)) and value:
                    raise ValueError(f"there is no argument `{name}`; did you mean `{meant[0]}`?")
            elif value is not None:
                given[name] = (
                    parse_json(value) if isinstance(value, str) and properties[name].get("type") == "array" else value
                )
        return msgspec.convert(given, tool, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise InvalidInput(f"Bad arguments for {tool.name}: {error}. It takes: {', '.join(properties)}.") from None
