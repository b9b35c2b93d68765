"""Decides whether a call may go ahead without the arguments that its tool does not know."""

import difflib
import re
from collections.abc import Collection, Sequence
from typing import Any

from hermesd.agent.arguments import bare
from hermesd.core.errors import InvalidInput
from hermesd.core.text import one_line
from hermesd.providers.exchange import Json

# These describe a call, and ask for nothing.
_REMARK = re.compile(
    r"\w*(description|explanation|reason|reasoning|rationale|justification|thought|thinking|summary|comment|title)s?"
    r"|desc|why|purpose|intent|intention|goal|(instruction|note|label|tag)s?|message|category|priority|importance"
    r"|confidence|language|lang|linecount|taskprogress|activeform|(security)?risk(level)?|(tool)?(call)?id|toolname"
    r"|toolaction|verbose|randomstring|dummy|placeholder"
)
# With these values, these ask for what the tools do anyway.
_ALREADY_SO = {
    "append|dryrun|preview|backup|pty|tty|interactive|sudo|regex|useregex|readonly|crossprofile|requiresapproval"
    "|notifyoncomplete|isinput|background|isbackground|runinbackground|replaceall|dangerouslydisablesandbox": "false",
    "overwrite|force|create|create(parent)?(dirs|directories|s)|mkdirs?|makedirs|parents|wait|blocking|captureoutput"
    "|safetoautorun": "true",
    "encoding": "utf8",
    "mode": "w write overwrite rewrite replace",
    "shell": "true bash binbash",
    "expectedreplacements": "1",
}


def refuse_misspelt(tool: str, unknown: Json, missing: Collection[str]) -> None:
    """Raises if an argument seems meant for one of the tool's own that the call lacks."""
    for name, value in unknown.items():
        meant = difflib.get_close_matches(name[:80].lower(), missing, n=1, cutoff=0.7)
        if meant and value and not _is_harmless(name, value):
            raise InvalidInput(f"{tool} has no argument `{name[:80]}`, so nothing ran. Did you mean `{meant[0]}`?")


def refuse_meaningful(tool: str, unknown: Json, own: Collection[str]) -> None:
    """Raises if an argument could have changed what the call does."""
    if names := [name for name, value in unknown.items() if not _is_harmless(name, value)]:
        raise InvalidInput(
            f"{tool} cannot obey {_listed(names)}, so nothing ran. It takes: {', '.join(own) or 'no arguments'}. "
            "Find a way with those, or with another tool."
        )


def remark(ignored: Sequence[str]) -> str:
    return f"[Ignored, since the tool has no such argument: {_listed(ignored)}]"


def _is_harmless(name: str, value: Any) -> bool:
    name = bare(name.rpartition(".")[2][:80])
    if value in (None, "", [], {}) or _REMARK.fullmatch(name):
        return True
    said = bare(str(value)[:80])
    return any(re.fullmatch(names, name) and said in values.split() for names, values in _ALREADY_SO.items())


def _listed(names: Sequence[str]) -> str:
    return one_line(", ".join(f"`{name}`" for name in names), 300)
