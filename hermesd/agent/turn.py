"""What one turn works with: the prompting editor's files and environment, and the session's state."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from anyio import to_thread

from hermesd.agent import approval, learning, signals
from hermesd.agent.auxiliary import Auxiliary
from hermesd.agent.session import Session
from hermesd.core.config import Mode
from hermesd.core.entries import CallEnded, CallView, Edited, Entry, Noted, Noticed, Text, Todo, ToolCall
from hermesd.core.errors import NotFound
from hermesd.core.events import CallAllowed, Event
from hermesd.core.frontend import Frontend, Peer, Permission, Question, Reply
from hermesd.core.text import clip
from hermesd.knowledge.authoring import Author
from hermesd.knowledge.skills import Found, Skill
from hermesd.languages import detection
from hermesd.languages.detection import ServerSpec
from hermesd.policy.gate import Acts
from hermesd.policy.paths import Territory
from hermesd.providers.exchange import Json, ToolSpec
from hermesd.providers.presets import key_variables
from hermesd.providers.targets import Models
from hermesd.store import grants, learned
from hermesd.store.grants import Grant
from hermesd.store.learned import Lesson
from hermesd.tools.registry import Registry
from hermesd.tools.tool import Call, Outcome, Subtask
from hermesd.workspace import git, worktrees
from hermesd.workspace.files import Files
from hermesd.workspace.landing import Lander
from hermesd.workspace.proposal import Change


class Turn:
    def __init__(self, session: Session, frontend: Frontend) -> None:
        services, peer = session.services, frontend.peer
        self.session = session
        self.frontend = frontend
        self.history = session.history
        self.home = services.home
        self.config = session.config
        self.database = services.database
        self.router = services.router
        self.library = services.library
        self.project = session.project
        self.folder = self.cwd = session.folder
        if name := self.history.worktree:
            try:
                self.cwd = worktrees.find(self.home, name).cwd
            except NotFound:
                self.cwd = self.home / "worktrees" / "removed"  # A prompt then says how to go back.
        self.territory = Territory((self.cwd, *map(Path, session.info.directories)), services.home)
        hidden = key_variables(session.config)
        self.env: Mapping[str, str] = {k: v for k, v in peer.env.items() if k not in hidden} | services.child_env
        self.files = Files(services.files, peer.editor, None if name else frontend.buffers, self.territory.roots)
        self.lander = Lander(self.files, services.database, session.id, session.commit)
        self.seen = session.seen
        self.jobs = session.jobs
        self.languages = services.languages
        self.asking = session.asking
        self.began_at = len(self.history.entries)
        self.spent_before = self.history.spent.cost_usd or 0, self.history.unpriced_calls
        self._notices: set[str] = set()

    @property
    def top(self) -> "Turn":
        return self.session.top or self

    @property
    def mode(self) -> Mode:
        return self.session.mode

    @property
    def peer(self) -> Peer:
        return self.frontend.peer

    @property
    def tools(self) -> Registry:
        return self.session.tools()

    @property
    def todos(self) -> Sequence[Todo]:
        return self.history.todos

    def publish(self, event: Event) -> None:
        self.session.audience.publish(event)

    async def commit(self, entry: Entry) -> None:
        await self.session.commit(entry)

    async def notify(self, text: str) -> None:
        """Tell the user something, once in a turn."""
        if text not in self._notices:
            self._notices.add(text)
            await self.commit(Noticed(text))

    async def ask(self, request: Permission | Question) -> Reply:
        session = self.session
        nobody = session.only_grants is not None and not self.top.session.audience.frontends
        if nobody and isinstance(request, Permission) and request.advisory:
            return Reply()
        reply = await session.audience.ask(request, self.frontend)
        if decided := signals.decision(request, reply):
            await session.commit(decided, [learned.wanting_reflection(session.id)] * self.config.learning.reflect)
        return reply

    def log(self) -> Iterator[tuple[int, Entry]]:
        return self.history.branch(self.history.compaction.keep_from)

    def last_note(self, opening: str) -> str | None:
        notes = [entry.text for _, entry in self.log() if isinstance(entry, Noted) and entry.text.startswith(opening)]
        return notes[-1] if notes else None

    @property
    def session_in_context(self) -> str:
        return "" if self.history.compaction.keep_from or self.session.depth else self.session.id

    def author(self, source: str) -> Author:
        return Author(self.home, self.project, source, self.session.id, self.history.prompted_at)

    async def learn(self, lesson: Lesson) -> None:
        await learning.learn(self.session, lesson)

    async def find_skills(self) -> Found:
        return await self.session.find_skills()

    def skills_on_offer(self) -> list[Skill]:
        return self.session.skills_on_offer()

    async def use_skill(self, skill: Skill) -> None:
        self.top.session.skills_used.add(skill.path)

    async def ask_auxiliary(self, system: str, text: str) -> str:
        auxiliary = Auxiliary(self.router, (await self.models()).auxiliary, self.session.commit)
        return await auxiliary.ask(system, lambda room: [Text(clip(text, room))])

    async def delegate(self, call: Call, subtask: Subtask, number: int, *, isolated: bool) -> Outcome:
        from hermesd.agent import delegation  # It is built on this module.

        return await delegation.delegate(self, call, subtask, number, isolated=isolated)

    async def models(self) -> Models:
        return await self.session.models(self.peer)

    async def grants(self) -> Collection[Grant]:
        if self.session.only_grants is not None:
            return self.session.only_grants
        return await grants.of_project(self.database, self.project)

    async def run_tool(self, name: str, arguments: Json, limit_chars: int) -> CallEnded:
        from hermesd.agent import calls  # It is built on this module.

        request = ToolCall(f"inner-{secrets.token_hex(6)}", name, msgspec.json.encode(arguments).decode())
        (step,) = await calls.run_calls(self, [request], limit_chars)
        assert step.ended
        return step.ended

    async def authorise(self, call_id: str, view: CallView, effect: Acts) -> str:
        remark = await approval.authorise(self, call_id, view, effect)
        self.publish(CallAllowed(call_id))
        return remark

    async def unlisted_tools(self) -> Sequence[ToolSpec]:
        await self.session.mcp.settled()
        return self.tools.unlisted

    async def servers_for(self, path: Path) -> list[ServerSpec]:
        configured = self.session.config.language_servers
        if not (configured or detection.is_known(path)) or self.territory.protection(path):
            return []
        specs = await to_thread.run_sync(
            detection.servers_for, path, self.territory.root_of(path), configured, self.env
        )
        return await approval.allowed_servers(self, specs, self.territory.root_of(path))

    def edited(self) -> Edited:
        """An entry for changes that this turn makes, still without its files."""
        return Edited((), turn=self.top.began_at, branch=git.branch_of(self.cwd))

    def tell_servers(self, changes: Sequence[Change]) -> None:
        self.languages.note_changes({c.path: (c.base is not None, c.result is not None) for c in changes})
