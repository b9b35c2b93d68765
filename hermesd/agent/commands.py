"""Slash commands: one registry for every frontend, and the way in for every prompt."""

import difflib
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from msgspec import Struct, structs

from hermesd import plugins
from hermesd.agent import context, isolation, loop
from hermesd.agent import learning_commands as learning
from hermesd.agent.compaction import THRESHOLD
from hermesd.agent.session import Session
from hermesd.agent.thinking import Thinker
from hermesd.agent.turn import Turn
from hermesd.agent.undo import commands as undo
from hermesd.core.config import EFFORTS, MODES
from hermesd.core.entries import Answered, CallEnded, Commanded, Configured, Part, Prompted, Resource, Text
from hermesd.core.errors import HermesError, InvalidInput, StorageError, TurnFailed
from hermesd.core.events import StopReason
from hermesd.core.frontend import Frontend
from hermesd.core.text import count, one_line
from hermesd.store import grants, sessions
from hermesd.tools import skills, toolsets


class Command(Struct, frozen=True):
    name: str
    description: str
    run: Callable[[Turn, str], Awaitable[str | Sequence[Part]]]  # a reply, or what to send to the model
    hint: str | None = None


async def submit(session: Session, frontend: Frontend, parts: Sequence[Part]) -> StopReason:
    async def work() -> StopReason:
        turn = Turn(session, frontend)
        text = next((part.text.strip() for part in parts[:1] if isinstance(part, Text)), "")
        typed = re.fullmatch(r"/([\w:.-]+)(?:\s+(.*))?", text, re.DOTALL)
        reply = await _answer(turn, typed[1], typed[2] or "") if typed else ()
        if not isinstance(reply, str):
            return await loop.converse(turn, (*parts, *reply))
        await session.commit(Commanded(text, reply), skip=frontend)
        frontend.publish(Commanded("", reply))
        if session.steering:
            return await loop.converse(Turn(session, frontend), session.steering.pop(0))
        session.steering = None
        return "end_turn"

    return await session.run(frontend, work)


def available(session: Session) -> dict[str, Command]:
    """Ours, and then those whose names are still free."""
    found = dict(COMMANDS)
    for name, description, hint in session.mcp.prompts():
        found.setdefault(name, Command(name, description, partial(_mcp_prompt, name), hint))
    for skill in session.skills_on_offer():
        found.setdefault(
            skill.name, Command(skill.name, one_line(skill.description, 120), partial(_skill, skill.name), "task")
        )
    return found


async def _skill(name: str, turn: Turn, _: str) -> Sequence[Part]:
    """As an attachment, so that a skill's text is never taken for the user's own words."""
    return [Resource(f"skill:{name}", f"The user asks you to follow this skill.\n{await skills.load(turn, name)}")]


async def _tools(turn: Turn, argument: str) -> str:
    await turn.session.mcp.settled()
    everything = turn.session.all_tools()
    if argument:
        switch, *names = argument.split()
        if switch not in ("on", "off") or not names:
            raise InvalidInput("Use `/tools on NAME` or `/tools off NAME`, with tools or toolsets.")
        toolsets.check(names, everything, turn.config.tools)
        await turn.commit(Configured(tools=dict.fromkeys(names, switch == "on")))
    rows: dict[str, list[str]] = {}
    for listing in filter(lambda listing: listing.toolset, everything):
        name = listing.spec.name
        rows.setdefault(listing.toolset, []).append(name if name in turn.tools.listings else f"{name} (off)")
    rows |= {name: list(names) for name, names in turn.config.tools.sets.items()}
    return "\n".join(
        [*(f"- **{name}**: {one_line(', '.join(tools), 600)}" for name, tools in rows.items()), *plugins.faults]
    )


async def _mcp_prompt(name: str, turn: Turn, argument: str) -> Sequence[Part]:
    return await turn.session.mcp.expand(turn, name, argument)


async def _mcp(turn: Turn, argument: str) -> str:
    return await turn.session.mcp.describe(turn, argument)


async def _answer(turn: Turn, name: str, argument: str) -> str | Sequence[Part]:
    """What is no command goes to the model as it is: a prompt may well begin with /tmp."""
    if ":" in name:
        await turn.session.mcp.settled()
    if name not in available(turn.session):
        await turn.find_skills()
    if name not in (commands := available(turn.session)):
        near = difflib.get_close_matches(name, commands, n=1, cutoff=0.75)
        return f"There is no command /{name}. Did you mean `/{near[0]}`?" if near and not argument else ()
    try:
        return await commands[name].run(turn, argument)
    except (StorageError, TurnFailed):
        raise
    except HermesError as error:
        return str(error)


async def _help(turn: Turn, _: str) -> str:
    return "\n".join(
        f"- `{f'/{c.name} {c.hint}' if c.hint else f'/{c.name}'}`: {c.description}" for c in COMMANDS.values()
    )


async def _mode(turn: Turn, value: str) -> str:
    if value:
        await turn.session.configure(turn.frontend.peer, "mode", value)
    choices = "" if value else "\n" + "".join(f"\n- `{mode}`: {meaning}" for mode, meaning in MODES.items())
    return f"The mode is `{turn.history.mode}`.{choices}"


async def _model(turn: Turn, value: str) -> str:
    if value:
        await turn.session.configure(turn.frontend.peer, "model", value)
    models = await turn.session.models(turn.frontend.peer)
    choices = "" if value else " Choose any provider/model, such as:\n" + "".join(f"\n- `{x}`" for x in models.choices)
    return f"The model is `{models.chain[0].name}`.{choices}"


async def _effort(turn: Turn, value: str) -> str:
    if value:
        await turn.session.configure(turn.frontend.peer, "effort", value)
    return f"Reasoning effort is `{turn.session.effort}`." + ("" if value else f" Choose from: {', '.join(EFFORTS)}.")


async def _usage(turn: Turn, _: str) -> str:
    spent, unpriced = turn.history.spent, turn.history.unpriced_calls
    share = f" ({spent.cache_read_tokens / spent.input_tokens:.0%})" if spent.input_tokens else ""
    cost = "unknown" if spent.cost_usd is None else f"${spent.cost_usd:.4f}"
    if unpriced:
        cost += f" ({count(unpriced, 'call')} had no known price; set `price` in config.toml)"
    return (
        f"- Input: {spent.input_tokens:,} tokens, {spent.cache_read_tokens:,} of them from the cache{share}\n"
        f"- Output: {spent.output_tokens:,} tokens\n- Cost: {cost}"
    )


async def _thinker(turn: Turn) -> Thinker:
    thinker = Thinker(turn, await turn.session.models(turn.frontend.peer))
    await thinker.learn_window()
    return thinker


async def _context(turn: Turn, _: str) -> str:
    window, meter, messages = (await _thinker(turn)).window, turn.session.meter, context.messages(turn.history)
    total = meter.request(messages)
    kinds = {"Prompts, notes and summary": Prompted, "Answers": Answered, "Tool results": CallEnded}
    rows = {name: meter.of(m for m in messages if isinstance(m, kind)) for name, kind in kinds.items()}
    listing = "".join(
        f"\n- {name}: {tokens:,}" for name, tokens in {"Instructions and tools": meter.request(()), **rows}.items()
    )
    return (
        f"About {total:,} of {window:,} tokens ({total / window:.0%}). Compaction starts at {THRESHOLD:.0%}.\n{listing}"
    )


async def _compact(turn: Turn, focus: str) -> str:
    thinker, meter = await _thinker(turn), turn.session.meter
    before = meter.request(context.messages(turn.history))
    if not await thinker.compact(thinker.window, focus):
        return "There is nothing to compact yet."
    thinker.report_usage(after := meter.request(context.messages(turn.history)))
    return f"Compacted the context from about {before:,} to {after:,} tokens. The log keeps everything."


async def _grants(turn: Turn, _: str) -> str:
    held = await grants.of_project(turn.database, turn.project)
    rows = "".join(f"\n- {number}: {grant.kind}, `{one_line(grant.subject, 200)}`" for grant, number in held.items())
    return (
        f"Lasting grants in {turn.project}. `/revoke NUMBER` ends one.\n{rows}"
        if held
        else "This project has no grants."
    )


async def _revoke(turn: Turn, which: str) -> str:
    return f"Revoked {count(await grants.revoke(turn.database, turn.project, which), 'grant')}."


async def _title(turn: Turn, title: str) -> str:
    if title:
        await turn.session.rename(one_line(title, 200))
    return f"The title is: {turn.session.info.title or 'not set yet'}"


async def _fork(turn: Turn, title: str) -> str:
    info = turn.session.info
    title = one_line(title, 200) or f"{info.title or 'Session'} (fork)"
    fork = structs.replace(info, id=str(uuid.uuid4()), title=title, updated_at=time.time())
    await sessions.copy(turn.database, info.id, fork)
    return f'Forked as "{title}", session {fork.id}. Open it from the session list. Both work on the same files.'


COMMANDS = {
    command.name: command
    for command in (
        Command("help", "List the commands", _help),
        Command("mode", "Show or set what runs without asking", _mode, "ask | accept-edits | plan | auto"),
        Command("model", "Show or set the model", _model, "provider/model"),
        Command("effort", "Show or set the reasoning effort", _effort, "level"),
        Command("undo", "Take back the last turn's edits", undo.undo),
        Command("redo", "Restore what /undo took back", undo.redo),
        Command("rewind", "Go back to an earlier prompt, files and conversation both", undo.rewind, "number"),
        Command("diff", "Show everything that this session changed", undo.diff),
        Command("fork", "Copy this session, to try another way", _fork, "title"),
        Command("compact", "Summarise older messages now", _compact, "what to focus on"),
        Command("context", "Show what fills the model's context", _context),
        Command("usage", "Show tokens, cache hits and cost", _usage),
        Command("grants", "List what is always allowed in this project", _grants),
        Command("revoke", "End a grant", _revoke, "number | all"),
        Command("worktree", "Work in a separate copy of the repository", isolation.command, "merge | leave | list"),
        Command("learned", "Show what was learned, or take it back", learning.learned_, learning.LEARNED_HINT),
        Command("memory", "Show or change what is remembered", learning.memory_, "add text | forget text"),
        Command("skills", "List the skills", learning.skills_, "name"),
        Command("reflect", "Draw lessons from this session now", learning.reflect),
        Command("search", "Search past sessions", learning.search, "words"),
        Command("tools", "Show the toolsets, or switch them for this session", _tools, "on name | off name"),
        Command("mcp", "Show the MCP servers", _mcp),
        Command("title", "Show or set the session's title", _title, "title"),
    )
}
