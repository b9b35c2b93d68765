"""What one turn works with: the prompting editor's files and environment, and the session's state."""

import asyncio
import secrets
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import msgspec
from anyio import to_thread

from hermesd.agent import approval
from hermesd.agent.session import Session
from hermesd.core.config import Mode
from hermesd.core.entries import CallEnded, CallView, Entry, Noticed, Todo, ToolCall
from hermesd.core.events import CallAllowed, Event
from hermesd.core.frontend import Frontend, Peer, Permission, Question, Reply
from hermesd.languages import detection
from hermesd.languages.detection import ServerSpec
from hermesd.policy.gate import Acts
from hermesd.policy.paths import Territory
from hermesd.providers.exchange import Json, ToolSpec
from hermesd.providers.presets import key_variables
from hermesd.providers.targets import Lineup
from hermesd.store import grants
from hermesd.store.grants import Grant
from hermesd.tools.registry import Registry
from hermesd.workspace import git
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
        self.cwd = Path(session.info.cwd)
        self.territory = Territory((self.cwd, *map(Path, session.info.directories)), services.home)
        hidden = key_variables(session.config)
        self.env: Mapping[str, str] = {k: v for k, v in peer.env.items() if k not in hidden} | services.child_env
        self.files = Files(services.desk, peer.editor, frontend.buffers)
        self.lander = Lander(self.files, services.database, session.id, session.commit)
        self.seen = session.seen
        self.jobs = session.jobs
        self.languages = services.languages
        self.asking = asyncio.Lock()  # The user gets one request at a time.
        self._notices: set[str] = set()

    @cached_property
    def project(self) -> str:
        return str(git.project_of(self.cwd))

    @property
    def mode(self) -> Mode:
        return self.history.mode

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
        return await self.session.audience.ask(request, self.frontend)

    async def models(self) -> Lineup:
        return await self.session.models(self.peer)

    async def grants(self) -> Collection[Grant]:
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
        return [spec for spec in specs if not spec.detected or await approval.allows_server(self, spec)]

    async def remember_changes(self, changes: Sequence[Change]) -> None:
        await self.lander.remember(changes)
        for change in changes:
            if change.base:
                self.files.note_changed_on_disk(change.real, change.base)
        self.tell_servers(changes)

    def tell_servers(self, changes: Sequence[Change]) -> None:
        self.languages.note_changes({c.path: (c.base is not None, c.result is not None) for c in changes})
