"""Trust in a server that a repository names, or that would run its code.

It covers one exact definition, and no mode stands in for it.
"""

import json
from collections.abc import Collection

from hermesd.agent import Turn
from hermesd.agent.approval import ask_lasting
from hermesd.core.suspicion import unhidden
from hermesd.core.text import fenced, one_line
from hermesd.mcp.definitions import Definition, digest
from hermesd.store.grants import Grant


def subject(definition: Definition) -> str:
    return f"{definition.name} #{digest(definition.whole)[:32]}"


def decided(definition: Definition, held: Collection[Grant]) -> bool | None:
    yes, no = _grants(definition)
    if no in held:
        return False
    return True if yes in held else None


async def ask(turn: Turn, definition: Definition) -> bool:
    """Asks the user, and records a lasting answer. Returns whether there was one."""
    title = f"Use the MCP server {one_line(definition.name, 64)} from .mcp.json"
    risk = "It is sent what is shown here" if definition.config.url else "It runs with all of your rights"
    notes = (
        f"This project's .mcp.json names a server. {risk}, and each ${{VARIABLE}} is filled from your environment.",
        fenced(unhidden(json.dumps(definition.whole, indent=2, ensure_ascii=False)), "json"),
    )
    if definition.loads:
        title = f"Let the MCP server {one_line(definition.name, 64)} run this project's code"
        notes = (
            f"Your server would run or obey {definition.loads}, with all of your rights.",
            fenced(definition.target),
        )
    yes, no = _grants(definition)
    answer = await ask_lasting(turn, title, notes, [yes], [no], label="Trust it in this project", outcome="Trusted.")
    return answer is not None


def _grants(definition: Definition) -> tuple[Grant, Grant]:
    return Grant("mcp-server", subject(definition)), Grant("no-mcp-server", subject(definition))
