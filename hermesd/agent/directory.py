"""The sessions that are live in this daemon: creating, opening, and putting them away."""

import asyncio
import os
import time
import uuid
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from anyio import to_thread
from msgspec import structs

from hermesd.agent.context import UNKNOWN_OUTCOME
from hermesd.agent.history import History
from hermesd.agent.services import Services
from hermesd.agent.session import DELETED, Session
from hermesd.core.entries import CallEnded, CallView, Noted, Noticed, ToolCall
from hermesd.core.errors import HermesError, InvalidInput, NotFound
from hermesd.core.frontend import Peer
from hermesd.core.text import one_line
from hermesd.providers.targets import resolve_models
from hermesd.settings import load_config
from hermesd.store import sessions
from hermesd.store.sessions import SessionInfo
from hermesd.tools import registry

# Long enough that a session is not put away between being opened and being attached to.
_GRACE_S = 5


class Directory:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.live: dict[str, Session] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def running_turns(self) -> int:
        return sum(session.busy for session in self.live.values())

    async def create(self, peer: Peer, cwd: str, directories: Sequence[str] = ()) -> Session:
        services = self.services
        info = SessionInfo(str(uuid.uuid4()), _folder(cwd), tuple(map(_folder, directories)), None, time.time())
        session = await self._made(info, History())
        main = (await session.models(peer)).chain[0]
        await services.database.write(sessions.saving(info))
        if aside := services.database.set_aside:
            session.notices.append(
                f"The session database was damaged, and is kept as {aside}. A new one has all that could be read."
            )
            services.database.set_aside = None
        # The SDK loads while the user types.
        services.background.start(services.router.clients.load(main, main.keys[0]))
        self.live[info.id] = session
        return session

    async def check_model(self, peer: Peer) -> None:
        home = self.services.home
        await to_thread.run_sync(lambda: resolve_models(load_config(home), peer.env, home))

    async def wake(self, session_id: str) -> Session:
        """For work on a session that nobody attaches to."""
        async with self._lock(session_id):
            session = self.live[session_id] = self.live.get(session_id) or await self._load(session_id)
            session.used_at = time.monotonic()
            return session

    async def learn_from(self, session_id: str, work: Callable[[Session], Coroutine[Any, Any, str]]) -> str:
        """Runs work outside any turn. The session stays live meanwhile, and deleting it stops the work."""
        session = await self.wake(session_id)
        await asyncio.wait([task := self.services.learner.start(session, work(session))])
        if task.cancelled():
            raise NotFound(DELETED)
        return str(task.result())

    async def open(self, session_id: str, cwd: str, directories: Sequence[str] = ()) -> Session:
        cwd, extra = _folder(cwd), tuple(map(_folder, directories))
        async with self._lock(session_id):
            session = self.live.get(session_id) or await self._load(session_id)
            session.used_at = time.monotonic()
            self.live[session_id], info = session, session.info
            if cwd != info.cwd and os.path.isdir(info.cwd):
                raise InvalidInput(f"That session belongs to {info.cwd}, not {cwd}. Open it from there.")
            if (cwd, extra) != (info.cwd, info.directories) and not session.busy:
                session.info = structs.replace(info, cwd=cwd, directories=extra)
                note = Noted(
                    f"The working directory is now {cwd}. Also in the workspace: {', '.join(extra) or 'nothing'}."
                )
                await session.commit(note, [sessions.saving(session.info)])
                await to_thread.run_sync(session.settle)
            return session

    async def stop_work(self, session: Session) -> None:
        """Ends a session's turn, commands and servers. An editor that opens it meanwhile waits for that."""
        async with self._lock(session.id):
            await session.close()

    async def delete(self, session_id: str) -> None:
        async with self._lock(session_id):
            await sessions.find(self.services.database, session_id)
            if session := self.live.pop(session_id, None):
                session.deleted = True
                session.audience.publish(Noticed(DELETED))
                await session.close()
            await self.services.learner.stop(session_id)
            await sessions.delete(self.services.database, session_id)
            await self.services.library.indexer.forget(session_id)

    async def put_away_idle(self, jobs_idle_s: float) -> None:
        """Background commands get longer, so that they survive the reload of an editor's window."""
        for session in list(self.live.values()):
            idle_s = jobs_idle_s if session.jobs.running or session.background else _GRACE_S
            held = self.services.learner.holds(session.id) or self._lock(session.id).locked()
            unused = not (session.busy or session.audience.frontends or held)
            if unused and time.monotonic() - session.used_at > idle_s and self.live.get(session.id) is session:
                async with self._lock(session.id):
                    await self.live.pop(session.id).close()

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self.live.values()))

    def _lock(self, session_id: str) -> asyncio.Lock:
        return self._locks.setdefault(session_id, asyncio.Lock())

    async def _made(self, info: SessionInfo, history: History) -> Session:
        session = Session(self.services, info, history, await to_thread.run_sync(load_config, self.services.home))
        await to_thread.run_sync(session.settle)
        return session

    async def _load(self, session_id: str) -> Session:
        services, history = self.services, History()
        info = await sessions.find(services.database, session_id)
        async for _, entry in sessions.read_log(services.database, session_id):
            history.append(entry)
        session = await self._made(info, history)
        for call in list(history.open_calls.values()):
            await session.commit(CallEnded(call.id, False, UNKNOWN_OUTCOME, _view(call, info.cwd)))
        return session


def _view(call: ToolCall, cwd: str) -> CallView:
    try:
        return registry.Registry(registry.builtin()).parse(call, Path(cwd))[0].view(Path(cwd))
    except HermesError:
        return CallView(one_line(call.name, 80))


def _folder(path: str) -> str:
    if not os.path.isabs(path):
        raise InvalidInput(f"{path!r} must be an absolute path.")
    if not os.path.isdir(path):
        raise InvalidInput(f"{path} does not exist, or is not a directory.")
    return os.path.realpath(path)
