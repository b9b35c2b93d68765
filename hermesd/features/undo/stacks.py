"""Which turns' changes stand and which can be redone, as the log tells it."""

from msgspec import Struct

from hermesd.agent import History
from hermesd.core.entries import Edited, Isolated, Prompted


class TurnChanges(Struct):
    turn: int  # the position at which the turn began
    entries: dict[int, Edited] = {}  # by position
    skipped: bool = False  # /undo found that these changes were gone, and has said so

    @property
    def branch(self) -> str | None:
        return next(reversed(self.entries.values())).branch


class Stacks(Struct):
    """The changes in one place: the session's own folder, or one worktree."""

    done: list[TurnChanges] = []
    undone: list[TurnChanges] = []
    caveats: dict[int, Edited] = {}  # by position, commands that changed only what undo does not cover

    @property
    def standing(self) -> dict[int, Edited]:
        return dict(sorted(item for changes in self.done for item in changes.entries.items()))

    def take(self, position: int, entry: Edited, turn: int) -> None:
        if entry.action == "edit" and not (entry.files or entry.nodes or entry.lost):
            self.caveats[position] = entry
        elif entry.action == "edit":
            if not self.done or self.done[-1].turn != turn:
                self.done.append(TurnChanges(turn))
            self.done[-1].entries[position] = entry
            self.undone.clear()
        elif entry.action == "redo" and self.undone:
            self.done.append(self.undone.pop())
        elif entry.action in ("undo", "skip"):
            self._take_undo(entry)

    def _take_undo(self, entry: Edited) -> None:
        at = next((n for n in reversed(range(len(self.done))) if entry.turn in (None, self.done[n].turn)), None)
        if at is None:
            return
        target = self.done[at]
        target.skipped = entry.action == "skip"
        self.caveats = {position: x for position, x in self.caveats.items() if position < target.turn}
        if entry.action == "undo":
            # Later changes were skipped. They built on these, and so can only still be there on another branch.
            self.done[at:] = [later for later in self.done[at + 1 :] if later.branch not in (None, entry.branch)]
            self.undone.append(target)


def stacks_at(history: History, stop: int | None = None) -> tuple[str | None, dict[str | None, Stacks]]:
    """The worktree that the session was in just before a position, and the stacks of each place."""
    places: dict[str | None, Stacks] = {None: Stacks()}
    place, prompt, active = None, 0, set(history.active)
    for position, entry in enumerate(history.entries[:stop]):
        if isinstance(entry, Isolated):
            place, prompt = entry.worktree, position
            places.setdefault(place, Stacks())
        elif isinstance(entry, Prompted) and not entry.joined:
            prompt = position
        elif isinstance(entry, Edited) and position in active:
            places[place].take(position, entry, prompt if entry.turn is None else entry.turn)
    return place, places


def current_stacks(history: History) -> Stacks:
    place, places = stacks_at(history)
    return places[place]
