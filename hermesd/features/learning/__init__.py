"""Memory, the search of past sessions, and reflection, which draws lessons from what the user corrected."""

import time
from collections.abc import Iterable

from msgspec import Struct

from hermesd.agent import Application, Feature, Session, Turn
from hermesd.core.config import Config
from hermesd.core.entries import Began, Decided, Edited, Entry, Rewrote
from hermesd.core.events import StopReason
from hermesd.features.learning import memories, signals
from hermesd.features.learning.commands import COMMANDS, OPERATIONS
from hermesd.features.learning.learner import Learner, is_due
from hermesd.features.learning.tools import MemoryTool, SessionSearch
from hermesd.features.learning.upkeep import Upkeep
from hermesd.store import learned
from hermesd.store.database import Statement

# When the user's changes to an edit are looked for, if no turn comes first, and how late they still count.
_REWRITES_AFTER_S = 300
_REWRITES_WITHIN_S = 1800


class _LastEdits(Struct):
    """A session's last turn with edits, until the user's changes to them have been looked for."""

    began_at: int | None = None  # a position in the log
    ended_at: float = 0.0


class Learning(Feature):
    toolset = "memory"
    tools = (MemoryTool, SessionSearch)
    commands = COMMANDS
    operations = OPERATIONS

    def __init__(self, app: Application) -> None:
        super().__init__(app)
        self._upkeep = Upkeep(app)
        app.services.on_commit.append(_mark_for_reflection)

    def before_turn(self, turn: Turn) -> None:
        self._look_for_rewrites(turn.session, 0)

    async def system_prompt(self, turn: Turn, began: Began) -> Began:
        return await memories.add_to_system_prompt(turn, began)

    async def before_prompt(self, turn: Turn, text: str) -> None:
        await memories.remind(turn, text)

    def after_turn(self, turn: Turn, reason: StopReason | None) -> None:
        session = turn.session
        if not session.config.learning.reflect or turn.history.spec.serves != "owner":
            return
        if actions := {x.action for x in turn.history.entries[turn.began_at :] if isinstance(x, Edited)}:
            last = session.state(_LastEdits)
            last.began_at, last.ended_at = turn.began_at if actions == {"edit"} else None, time.monotonic()
        if is_due(session):
            self.app.tasks_of(session.id).start(session.services.state(Learner).reflect_if_due(session, turn.peer))

    async def tick(self, config: Config) -> None:
        for session in self.app.live.values():
            self._look_for_rewrites(session, _REWRITES_AFTER_S)
        self._upkeep.tick(config)

    def _look_for_rewrites(self, session: Session, after_s: float) -> None:
        last = session.state(_LastEdits)
        if last.began_at is not None and (age_s := time.monotonic() - last.ended_at) >= after_s:
            if age_s < _REWRITES_WITHIN_S:
                self.app.tasks_of(session.id).start(signals.note_rewrites(session, last.began_at))
            last.began_at = None


def _mark_for_reflection(session_id: str, config: Config, entry: Entry) -> Iterable[Statement]:
    """Marks a correction as it is stored, so that it is reflected on even after a crash."""
    if config.learning.reflect and isinstance(entry, Decided | Rewrote):
        yield learned.wanting_reflection(session_id)
