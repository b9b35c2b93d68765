"""Puts a server's form to the user, a field at a time, so that any frontend can show it."""

import math
import re
from datetime import date, datetime
from typing import Any

import mcp_types as types

from hermesd.core.errors import HermesError
from hermesd.core.frontend import Question
from hermesd.core.suspicion import unhidden
from hermesd.core.text import Json, clip, one_line
from hermesd.features.mcp.offers import Caller

_MAX_FIELDS = 30
_TRIES = 3
_DECLINE = "Decline"
_BOOLEANS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_PATTERNS = {"email": r"[^@\s]+@[^@\s]+", "uri": r"[a-zA-Z][\w+.-]*:\S+"}


class _Ended(Exception):
    """The user gave up on the form."""

    def __init__(self, *, declined: bool) -> None:
        self.result = types.ElicitResult(action="decline" if declined else "cancel")


async def answer(server: str, caller: Caller, params: types.ElicitRequestParams) -> types.ElicitResult:
    lead = f"The MCP server {server} asks: {clip(params.message, 2000)}"
    async with caller.asking:
        try:
            if isinstance(params, types.ElicitRequestURLParams):
                await _agree(caller, f"{lead}\nIf you agree, open this in your browser: {params.url}", "Done")
                return types.ElicitResult(action="accept")
            return types.ElicitResult(action="accept", content=await _form(server, caller, lead, params))
        except _Ended as ended:
            return ended.result


async def _form(server: str, caller: Caller, lead: str, params: types.ElicitRequestFormParams) -> Json:
    fields, required = params.requested_schema.get("properties") or {}, params.requested_schema.get("required") or ()
    if len(fields) > _MAX_FIELDS or not all(isinstance(field, dict) for field in fields.values()):
        raise HermesError(f"A form must have at most {_MAX_FIELDS} fields, each with a schema.")
    if len(fields) != 1:
        await _agree(caller, lead, f"Answer its {len(fields)} questions" if fields else "Accept")
    values = {}
    for number, (name, field) in enumerate(fields.items(), 1):
        heading = lead if len(fields) == 1 else f"For the MCP server {server}, {number} of {len(fields)}:"
        value = await _field(caller, heading, name, field, required=name in required, only=len(fields) == 1)
        if value is not None:
            values[name] = value
    return values


async def _ask(caller: Caller, text: str, choices: tuple[str, ...]) -> tuple[str, str]:
    """Asks the user. Returns what was chosen, and what was typed."""
    reply = await caller.turn.ask(Question(caller.call_id, unhidden(text), choices))
    if reply.choice in choices:
        return reply.choice or "", ""
    return "", (reply.choice or reply.feedback).strip()


async def _agree(caller: Caller, text: str, yes: str) -> None:
    chosen, _ = await _ask(caller, text, (yes, _DECLINE))
    if chosen != yes:
        raise _Ended(declined=chosen == _DECLINE)


async def _field(caller: Caller, heading: str, name: str, field: Json, *, required: bool, only: bool) -> Any:
    """Asks for one field's value. None leaves the field out."""
    several = field.get("type") == "array"
    options = {"Yes": True, "No": False} if field.get("type") == "boolean" else _options(field.get("items") or field)
    choices: Json = {} if several else dict(options)
    if (default := field.get("default")) is not None and default not in choices.values():
        choices[one_line(", ".join(map(str, default)) if isinstance(default, list) else str(default), 80)] = default
    if not required:
        choices.setdefault("Skip", None)
    way_out = (_DECLINE,) if choices and _DECLINE not in choices and (required or only) else ()
    label = one_line(": ".join(filter(None, (field.get("title") or name, field.get("description")))), 500)
    how = f" Type any of these, with commas between: {', '.join(options)}." if several else ""
    complaint = ""
    for _ in range(_TRIES):
        chosen, typed = await _ask(caller, f"{heading}\n{complaint}{label}{how}", (*choices, *way_out))
        if chosen in way_out:
            raise _Ended(declined=True)
        if chosen:
            return choices[chosen]
        if not typed:
            if required or only:
                break
            return None
        try:
            return _parsed(typed, field, options)
        except ValueError as error:
            complaint = f"That will not do: {error}.\n"
    raise _Ended(declined=False)


def _options(field: Json) -> Json:
    """Lists each value that may be chosen, by its title."""
    if titled := field.get("oneOf") or field.get("anyOf"):
        return {str(item.get("title") or item["const"]): item["const"] for item in titled if "const" in item}
    values = field.get("enum") or []
    titles = field.get("enumNames") or values
    return {str(title): value for title, value in zip(titles, values, strict=False)}


def _parsed(text: str, field: Json, options: Json) -> Any:
    """Reads a typed value, or raises ValueError. A schema's `pattern` is left to the server."""
    kind = field.get("type")
    if kind == "array":
        items = [_option(item.strip(), options) for item in text.split(",") if item.strip()]
        _within(len(items), field.get("minItems"), field.get("maxItems"), "the number of items")
        return items
    if options:
        return _option(text, _BOOLEANS if kind == "boolean" else options)
    if kind in ("integer", "number"):
        try:
            number = int(text) if kind == "integer" or text.lstrip("-").isdigit() else float(text)
        except ValueError:
            number = math.nan
        if isinstance(number, float) and not math.isfinite(number):
            raise ValueError("give a whole number" if kind == "integer" else "give a number")
        _within(number, field.get("minimum"), field.get("maximum"), "it")
        return number
    _within(len(text), field.get("minLength"), field.get("maxLength"), "its length")
    form = str(field.get("format"))
    if form in ("date", "date-time"):
        try:
            return (
                date.fromisoformat(text) if form == "date" else datetime.fromisoformat(text).astimezone()
            ).isoformat()
        except ValueError:
            raise ValueError(f"write it like 2030-01-31{'' if form == 'date' else 'T09:30'}") from None
    if form in _PATTERNS and not re.fullmatch(_PATTERNS[form], text):
        raise ValueError(f"it is not a valid {form}")
    return text


def _option(text: str, options: Json) -> Any:
    for title, value in options.items():
        if text.lower() in (title.lower(), str(value).lower()):
            return value
    if options:
        raise ValueError(f"choose from {', '.join(options)}")
    return text


def _within(value: float, least: object, most: object, what: str) -> None:
    if isinstance(least, int | float) and value < least:
        raise ValueError(f"{what} must be at least {least:g}")
    if isinstance(most, int | float) and value > most:
        raise ValueError(f"{what} must be at most {most:g}")
