"""The extension methods that need no open session."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from anyio import to_thread

from hermesd.agent.learning_commands import moment_of
from hermesd.agent.services import Services
from hermesd.core.errors import InvalidInput
from hermesd.frontends.acp import extensions
from hermesd.knowledge import ledger, recall
from hermesd.settings import load_config
from hermesd.store import learned
from hermesd.store.exchange import iso_time
from hermesd.store.learned import Lesson
from hermesd.workspace.git import project_of

_EXCERPT_CHARS = 600


def project_at(cwd: str) -> str:
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise InvalidInput("cwd must be an absolute path.")
    return str(project_of(Path(os.path.realpath(cwd))))


async def _search(services: Services, request: extensions.SearchRequest) -> extensions.SearchResponse:
    config = await to_thread.run_sync(load_config, services.home)
    project = None if request.scope == "all" else project_at(request.cwd)
    found = await services.library.search(config, request.query, project, request.limit)

    def shown(hit: recall.Hit) -> extensions.Hit:
        info, (role, at, text, _) = hit.session, hit.message
        excerpt = recall.excerpt(text, request.query, _EXCERPT_CHARS)
        return extensions.Hit(info.id, hit.number, excerpt, role, iso_time(at), info.title or "", info.cwd)

    return extensions.SearchResponse(await to_thread.run_sync(lambda: list(map(shown, found))))


async def _learned(services: Services, request: extensions.LearnedRequest) -> extensions.LearnedResponse:
    lessons = await learned.of_project(services.database, project_at(request.cwd), request.limit)
    return extensions.LearnedResponse(await to_thread.run_sync(lambda: list(map(_change, lessons))))


async def _revert(services: Services, request: extensions.ChangeRequest) -> dict[str, Any]:
    await services.library.ledger.revert(request.id)
    return {}


async def _accept(services: Services, request: extensions.ChangeRequest) -> dict[str, Any]:
    await services.library.ledger.accept(request.id)
    return {}


async def _roll_back(services: Services, request: extensions.RollbackRequest) -> extensions.RollbackResponse:
    reverted, stuck = await services.library.ledger.roll_back(project_at(request.cwd), moment_of(request.to))
    return extensions.RollbackResponse([lesson.id for lesson in reverted], stuck)


def _change(lesson: Lesson) -> extensions.LearnedChange:
    return extensions.LearnedChange(
        id=lesson.id,
        at=iso_time(lesson.at),
        kind=lesson.kind,
        scope="project" if lesson.project else "global",
        summary=lesson.summary,
        path=lesson.edits[0].path,
        diff=ledger.diff(lesson),
        source=lesson.source,
        state=lesson.state,
        session_id=lesson.session,
        evidence=lesson.evidence or None,
    )


METHODS: dict[str, tuple[type[extensions.Shape], Callable[[Services, Any], Awaitable[object]]]] = {
    "_hermesd/search": (extensions.SearchRequest, _search),
    "_hermesd/learned": (extensions.LearnedRequest, _learned),
    "_hermesd/revert": (extensions.ChangeRequest, _revert),
    "_hermesd/accept": (extensions.ChangeRequest, _accept),
    "_hermesd/rollback": (extensions.RollbackRequest, _roll_back),
}
