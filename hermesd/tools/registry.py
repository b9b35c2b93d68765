"""The tools by name: their schemas, and the reading of a call's arguments."""

import inspect
import re
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

import msgspec

from hermesd.core.entries import CallView, ToolCall
from hermesd.core.errors import NotFound
from hermesd.core.text import one_line
from hermesd.policy.gate import Effect, Reads
from hermesd.providers.exchange import Json, ToolSpec
from hermesd.tools import arguments, scripting, unknown_arguments, web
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
        ranked = sorted(filter(score, specs), key=score, reverse=True)
        found, rest = ranked[:_MAX_FOUND], ranked[_MAX_FOUND:]
        if not found:
            return Outcome(
                f"Nothing matches. The further tools are: {one_line(', '.join(s.name for s in specs), 4000)}."
            )
        more = f"\n[These fit less well: {one_line(', '.join(s.name for s in rest), 500)}]" if rest else ""
        return Outcome("\n".join(msgspec.json.encode(spec).decode() for spec in found) + more)


_TOOL_CALL = ToolSpec(
    "tool_call",
    "Run a tool that tool_search found.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name", "arguments"],
    },
)
_TOOL_CALL_SCHEMA: Json = {"properties": {"name": {}, "arguments": {}}}


class Registry:
    def __init__(self, listings: Iterable[Listing]) -> None:
        self.listings = {listing.spec.name: listing for listing in listings}
        self.names = {name for x in self.listings.values() for name in (x.spec.name, x.toolset)}  # with toolsets
        self.listed = (*(x.spec for x in self.listings.values() if x.listed), _TOOL_CALL)
        self.unlisted = tuple(x.spec for x in self.listings.values() if not x.listed)

    def parse(self, call: ToolCall, cwd: Path) -> tuple[Tool, tuple[str, ...]]:
        """The tool with its arguments, and the names of the arguments that it goes ahead without."""
        name, given = call.name, arguments.as_object(call.arguments)
        unknown: Json = {}
        if name == _TOOL_CALL.name:
            outer, unknown = arguments.fit(given, _TOOL_CALL_SCHEMA)
            name, given = str(outer.get("name")), arguments.as_object(outer.get("arguments") or {})
            if not given:  # They stand beside the name.
                given, unknown = unknown, {}
        if name not in self.listings:
            names = ", ".join(spec.name for spec in self.listed)
            raise NotFound(f"There is no tool {name[:80]!r}. The tools are: {names}.")
        listing, own = self.listings[name], ["name", "arguments"]
        if listing.schema is not None:
            given, others = arguments.fit(given, listing.schema)
            own, unknown = list(listing.schema.get("properties", ())), unknown | others
            unknown_arguments.refuse_misspelt(name, others, [x for x in own if x not in given])
        tool = listing.build(given)
        if unknown and not (tool.lenient or tool.view(cwd).kind in ("read", "search", "fetch")):
            unknown_arguments.refuse_meaningful(name if listing.schema else call.name, unknown, own)
        return tool, tuple(unknown)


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
    parameters = _plain(schema := arguments.schema_of(tool))
    parameters.pop("description", None)
    # Prose is joined into one line; the lines of an example stay apart.
    description = re.sub(r"\n(?![*@+ -])", " ", inspect.cleandoc(tool.__doc__ or ""))
    spec = ToolSpec(tool.name, description, parameters)
    return Listing(spec, partial(arguments.build, tool), tool.listed, toolset, schema)


def _plain(schema: Json) -> Json:
    """Without unions, which some providers refuse."""
    plain = {key: value for key, value in schema.items() if key not in _UNSAID and value != []}
    if choices := plain.pop("anyOf", None):
        choices = sorted((c for c in choices if c.get("type") != "null"), key=lambda c: c.get("type") != "string")
        return _plain(choices[0]) | plain
    if "enum" in plain:
        plain["type"] = "string"
    if "items" in plain:
        plain["items"] = _plain(plain["items"])
    if "properties" in plain:
        plain["properties"] = {name: _plain(item) for name, item in plain["properties"].items()}
    return plain
