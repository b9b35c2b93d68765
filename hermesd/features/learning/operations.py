"""The requests about what was learned: the public `_hermesd/…` methods, and those behind the command line."""

from anyio import to_thread

from hermesd.agent.feature import Application, Operation
from hermesd.agent.session import DELETED
from hermesd.core import extensions
from hermesd.core.errors import NotFound
from hermesd.core.frontend import Peer
from hermesd.features.learning.commands import moment_of, on_learned, on_memory, on_reflect
from hermesd.knowledge import ledger, recall
from hermesd.knowledge.authoring import Author
from hermesd.providers.exchange import Json
from hermesd.settings import load_config
from hermesd.store import learned
from hermesd.store.exchange import iso_time
from hermesd.store.learned import Lesson
from hermesd.workspace.git import project_at

_EXCERPT_CHARS = 600


async def _search(app: Application, peer: Peer, request: extensions.SearchRequest) -> extensions.SearchResponse:
    config = await to_thread.run_sync(load_config, app.services.home)
    project = None if request.scope == "all" else project_at(request.cwd)
    found = await app.services.library.search(config, request.query, project, request.limit)

    def shown(hit: recall.Hit) -> extensions.Hit:
        info, (role, at, text, _) = hit.session, hit.message
        excerpt = recall.excerpt(text, request.query, _EXCERPT_CHARS)
        return extensions.Hit(info.id, hit.number, excerpt, role, iso_time(at), info.title or "", info.cwd)

    return extensions.SearchResponse(await to_thread.run_sync(lambda: list(map(shown, found))))


async def _learned(app: Application, peer: Peer, request: extensions.LearnedRequest) -> extensions.LearnedResponse:
    lessons = await learned.of_project(app.services.database, project_at(request.cwd), request.limit)
    return extensions.LearnedResponse(await to_thread.run_sync(lambda: list(map(_change, lessons))))


async def _revert(app: Application, peer: Peer, request: extensions.ChangeRequest) -> Json:
    await app.services.library.ledger.revert(request.id)
    return {}


async def _accept(app: Application, peer: Peer, request: extensions.ChangeRequest) -> Json:
    await app.services.library.ledger.accept(request.id)
    return {}


async def _roll_back(app: Application, peer: Peer, request: extensions.RollbackRequest) -> extensions.RollbackResponse:
    reverted, stuck = await app.services.library.ledger.roll_back(project_at(request.cwd), moment_of(request.to))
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


async def _learned_text(app: Application, peer: Peer, params: Json) -> Json:
    return {"text": await on_learned(app.services, project_at(params["cwd"]), params["argument"])}


async def _memory_text(app: Application, peer: Peer, params: Json) -> Json:
    author = Author(app.services.home, project_at(params["cwd"]), "the user")
    return {"text": await on_memory(app.services, author, params["argument"])}


async def _reindex(app: Application, peer: Peer, params: Json) -> Json:
    return {"sessions": await app.services.library.indexer.rebuild()}


async def _reflect(app: Application, peer: Peer, params: Json) -> Json:
    session = await app.wake(params["sessionId"])
    if (text := await app.tasks_of(session.id).start(on_reflect(session, peer), awaited=True).result()) is None:
        raise NotFound(DELETED)
    return {"text": text}


OPERATIONS = {
    "_hermesd/search": Operation(_search, extensions.SearchRequest),
    "_hermesd/learned": Operation(_learned, extensions.LearnedRequest),
    "_hermesd/revert": Operation(_revert, extensions.ChangeRequest),
    "_hermesd/accept": Operation(_accept, extensions.ChangeRequest),
    "_hermesd/rollback": Operation(_roll_back, extensions.RollbackRequest),
    "_hermesd/cli/learned": Operation(_learned_text),
    "_hermesd/cli/memory": Operation(_memory_text),
    "_hermesd/cli/reflect": Operation(_reflect),
    "_hermesd/cli/reindex": Operation(_reindex),
}
