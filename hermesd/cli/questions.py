"""What the daemon asks of the user, as questions that are answered by typing a line."""

import math
import re
from typing import Any

from hermesd.cli.client import Json
from hermesd.cli.output import content_lines

_KEYS = {"allow_once": "y", "allow_always": "a", "reject_once": "n", "reject_always": "never"}
_WORDS = {"yes": "y", "no": "n"}


class Unclear(Exception):
    """The line is no answer. The text says what would be one."""


class Approval:
    def __init__(self, params: Json) -> None:
        self.call: Json = params["toolCall"]
        self.notes = content_lines(self.call["content"])
        if self.notes[:1] == [self.call["title"]]:  # A short command is its own title.
            del self.notes[0]
        meta = params.get("_meta", {}).get("hermesd", {})
        self.advisory = bool(meta.get("advisory"))
        self.hunks: list[Json] = meta.get("hunks", [])
        self.choices: dict[str, str] = {}  # by key, the option's name
        self.refused = False
        self._options: dict[str, Json] = {}
        for number, option in enumerate(params["options"], 1):
            key = "h" if option["optionId"] == "review-hunks" else _KEYS[option["kind"]]
            key = str(number) if key in self.choices else key
            self.choices[key], self._options[key] = option["name"], option

    def answer(self, line: str) -> Json:
        """A key, and any words after it as a remark for the model."""
        word, remark = [*re.split(r"[\s,:.!]+", line.strip(), maxsplit=1), ""][:2]
        key = _WORDS.get(word.lower(), word.lower())
        # A sentence that merely starts with "a" or "never" must not settle anything for good.
        if key not in self._options or (remark and self._options[key]["kind"].endswith("always")):
            raise Unclear(f"Type one of {', '.join(self.choices)}. A remark may follow y or n, as in: n use tabs")
        # "no need for that" says the opposite without its first word.
        return self.choose(key, line.strip() if remark and word.lower() in _WORDS else remark)

    def choose(self, key: str, feedback: str) -> Json:
        option = self._options[key]
        self.refused = option["kind"].startswith("reject")
        outcome = {"outcome": "selected", "optionId": option["optionId"]}
        return {"outcome": outcome, "_meta": {"hermesd": {"feedback": feedback}}}


class Form:
    """An elicitation, asked one field at a time."""

    def __init__(self, params: Json) -> None:
        schema = params.get("requestedSchema", {})
        self.message: str = params["message"]
        self._fields: dict[str, Json] = dict(schema.get("properties", {}))
        self._required = schema.get("required", [])
        self._content: Json = {}
        # The agent's own questions: one line either picks a choice or says something else.
        self._open = list(self._fields) == ["answer", "other"]
        self._left = ["answer"] if self._open else list(self._fields)

    @property
    def label(self) -> str:
        if not self._left:
            return "Agree? (yes or no)"
        field = self._fields[self._left[0]]
        hint = {"boolean": "yes or no", "array": "with commas between"}.get(field.get("type", ""))
        hints = [field.get("description"), hint, "a number, or your own words" if self._open else None]
        hints.append(None if field.get("default") is None else f"Enter for {field['default']}")
        title: str = field.get("title", self._left[0])
        return f"{title} ({'; '.join(filter(None, hints))})" if any(hints) else title

    @property
    def choices(self) -> dict[str, str]:
        return {str(number): title for number, title in enumerate(self._values().values(), 1)}

    def answer(self, line: str) -> Json | None:
        """The response, once the last field is filled."""
        if not self._left:
            return {"action": "accept", "content": {}} if _truth(line.strip()) else {"action": "decline"}
        name, line = self._left[0], line.strip()
        field = self._fields[name]
        if line and self._open and line not in (*self.choices, *self._values()):
            self._content["other"] = line
        elif line:
            self._content[name] = self._value(field, line)
        elif field.get("default") is not None:
            self._content[name] = field["default"]
        elif name in self._required or self._open:
            raise Unclear("This needs an answer. Ctrl-C cancels the turn.")
        del self._left[0]
        return None if self._left else {"action": "accept", "content": self._content}

    def _values(self) -> dict[str, str]:
        """The current field's choices: each value with its title."""
        field = self._fields[self._left[0]] if self._left else {}
        field = field.get("items", field)
        titled = field.get("oneOf") or field.get("anyOf") or ()
        return {x: x for x in field.get("enum", ())} | {x["const"]: x.get("title", x["const"]) for x in titled}

    def _value(self, field: Json, line: str) -> Any:
        kind = field.get("type")
        if kind == "array":
            return [self._value(field.get("items", {}), part.strip()) for part in line.split(",")]
        if values := self._values():
            named = {value: value for value in values} | {str(n): value for n, value in enumerate(values, 1)}
            if line not in named:
                raise Unclear(f"Type a number from 1 to {len(values)}.")
            return named[line]
        if kind not in ("integer", "number"):
            return _truth(line) if kind == "boolean" else line
        try:
            if math.isfinite(number := int(line) if kind == "integer" else float(line)):
                return number
        except (ValueError, OverflowError):
            pass
        raise Unclear(f"Type a {'whole ' * (kind == 'integer')}number.")


def _truth(word: str) -> bool:
    if word.lower() not in ("y", "yes", "true", "n", "no", "false"):
        raise Unclear("Type yes or no.")
    return word.lower() in ("y", "yes", "true")


def question_of(method: str, params: Json) -> Approval | Form:
    return Form(params) if method == "elicitation/create" else Approval(params)
