"""`/skills`, and each skill as a command of its own."""

from collections.abc import Sequence
from functools import partial

from hermesd.agent import installed
from hermesd.agent.feature import Command
from hermesd.agent.turn import Turn
from hermesd.core.entries import Part, Resource
from hermesd.core.text import one_line
from hermesd.features.skills import tools
from hermesd.features.skills.state import find_skills
from hermesd.knowledge.skills import Skill

_MAX_ROWS = 200


async def list_skills(turn: Turn, name: str) -> str:
    found = await find_skills(turn.session)
    rows = []
    for skill in found.skills.values():
        if name in skill.name:
            why = skill.hindrance(turn.config.skills.disabled, installed.tools(turn.session).names)
            rows.append(f"{skill.line} _({why or skill.root.origin})_" + (f"\n  {skill.path}" if name else ""))
    more = [f"- and {len(rows) - _MAX_ROWS:,} more; `/skills NAME` narrows the list"] if rows[_MAX_ROWS:] else []
    return "\n".join([*rows[:_MAX_ROWS], *more, *(f"\n{fault}" for fault in found.faults[:20])]) or "No skills."


def command_for(skill: Skill) -> Command:
    return Command(skill.name, one_line(skill.description, 120), partial(_follow, skill.name), "task")


async def _follow(name: str, turn: Turn, _: str) -> Sequence[Part]:
    """Sends the skill as an attachment, so that its text is never taken for the user's own words."""
    return [Resource(f"skill:{name}", f"The user asks you to follow this skill.\n{await tools.load(turn, name)}")]
