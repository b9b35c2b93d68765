"""Sets one value in an editor's settings, which are JSON with comments and trailing commas. All other text stays."""

import json
import re
from collections.abc import Sequence

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*[\s\S]*?\*/|[\ufeff\xa0]")
_TRAILING_COMMA = re.compile(rf"({_STRING}|[\[{{]\s*,)|,(?=\s*[\]}}])")
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def assign(text: str, keys: Sequence[str], value: object) -> str:
    """Raises ValueError if the text does not parse, or has something other than an object on the way to the value."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if not _blanked(_COMMENT, text).strip():
        lead = newline if text.lstrip("\ufeff") and not text.endswith("\n") else ""
        text += f"{lead}{{}}{newline}"
    bare = _blanked(_COMMENT, text)
    plain = _blanked(_TRAILING_COMMA, bare)
    json.loads(plain)
    unit = found[1] if (found := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "
    start = len(plain) - len(plain.lstrip())
    for depth, key in enumerate(keys):
        if plain[start] != "{":
            raise ValueError(f"{'.'.join(keys[:depth]) or 'The top level'} is not an object")
        members, close = _members(plain, start)
        if key in members:
            start = members[key]
            continue
        for outer in reversed(keys[depth + 1 :]):
            value = {outer: value}
        indent = _indent(text, next(iter(members.values()))) if "\n" in text[start:close] and members else None
        indent = indent or _indent(text, start) + unit
        member = f"\n{json.dumps(key)}: {_dumped(value, unit)}".replace("\n", newline + indent)
        # The comma follows the last value, and the new member any comment after that.
        last, end = len(bare[:close].rstrip()), len(text[:close].rstrip())
        comma, trailing = ("", ",") if bare[last - 1] == "," else ("," if members else "", "")
        closing = "" if "\n" in text[end:close] else newline + _indent(text, start)
        return text[:last] + comma + text[last:end] + member + trailing + closing + text[end:]
    old, end = _DECODER.raw_decode(plain, start)
    new = _dumped(value, unit).replace("\n", newline + _indent(text, start))
    return text if old == value else text[:start] + new + text[end:]


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Spaces take the place of each match outside strings, so that positions and line numbers hold."""
    return pattern.sub(lambda match: match[1] or re.sub(r"[^\r\n]", " ", match[0]), text)


def _members(plain: str, start: int) -> tuple[dict[str, int], int]:
    """Where each of an object's values starts, and where it closes. Of a repeated key, the last counts."""
    members, at = {}, _skip(plain, start + 1)
    while plain[at] != "}":
        key, at = _DECODER.raw_decode(plain, at)
        members[key] = at = _skip(plain, at)
        at = _skip(plain, _DECODER.raw_decode(plain, at)[1])
    return members, at


def _skip(plain: str, at: int) -> int:
    return match.end() if (match := _BETWEEN.match(plain, at)) else at


def _indent(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _dumped(value: object, unit: str) -> str:
    return json.dumps(value, indent=unit if isinstance(value, dict) else None, ensure_ascii=False)
