"""What a tool is, what it is given, and what it gives back."""

import asyncio
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from msgspec import Struct

from hermesd.core.config import Config, Mode
from hermesd.core.entries import CallEnded, CallView, Diff, Edited, Entry, Image, Todo
from hermesd.core.errors import InvalidInput
from hermesd.core.events import Event
from hermesd.core.frontend import Peer, Permission, Question, Reply
from hermesd.environments.jobs import Jobs
from hermesd.knowledge.authoring import Author
from hermesd.knowledge.library import Library
from hermesd.knowledge.skills import Found, Skill
from hermesd.languages.detection import ServerSpec
from hermesd.languages.pool import Pool
from hermesd.policy.gate import Acts, Effect, Reads
from hermesd.policy.paths import Territory
from hermesd.providers.exchange import Json, ToolSpec
from hermesd.providers.router import Router
from hermesd.providers.targets import Models
from hermesd.store.database import Database
from hermesd.store.grants import Grant
from hermesd.store.learned import Lesson
from hermesd.tools import names
from hermesd.workspace.files import Files
from hermesd.workspace.landing import Lander
from hermesd.workspace.proposal import Change, Proposal
from hermesd.workspace.seen import Seen


class Subtask(Struct, frozen=True):
    goal: str
    context: str = ""
    role: Literal["leaf", "orchestrator"] | None = None


class Host(Protocol):
    """The part of a running turn that tools may use."""

    home: Path  # the state directory
    config: Config
    database: Database
    router: Router
    library: Library
    project: str
    folder: Path  # the session's own, which `cwd` is too unless the work is in a worktree
    asking: asyncio.Lock  # held while the user is being asked
    cwd: Path
    territory: Territory
    env: Mapping[str, str]  # the prompting editor's, without provider keys
    files: Files
    lander: Lander
    seen: Seen
    jobs: Jobs
    languages: Pool

    @property
    def mode(self) -> Mode: ...

    @property
    def peer(self) -> Peer:
        """The prompting connection. Its environment holds keys, so commands get `env` instead."""

    @property
    def todos(self) -> Sequence[Todo]: ...

    async def models(self) -> Models: ...

    async def grants(self) -> Collection[Grant]: ...

    async def notify(self, text: str) -> None:
        """Tell the user something, once in a turn."""

    async def run_tool(self, name: str, arguments: Json, limit_chars: int) -> CallEnded:
        """Make a call of one's own, through the gate. The editor shows it; the model does not see it."""

    async def authorise(self, call_id: str, view: CallView, effect: Acts) -> str:
        """Pass the gate again, for something that a running call has come upon. Raises unless it may go on."""

    def publish(self, event: Event) -> None: ...

    async def commit(self, entry: Entry) -> None: ...

    async def ask(self, request: Permission | Question) -> Reply: ...

    async def servers_for(self, path: Path) -> list[ServerSpec]:
        """The language servers for a file that the user has agreed to."""

    async def unlisted_tools(self) -> Sequence[ToolSpec]:
        """Waits for servers that are still connecting."""

    def log(self) -> Iterator[tuple[int, Entry]]:
        """The entries that are in the model's context, with their positions."""

    def last_note(self, opening: str) -> str | None:
        """The latest of them that is a note and starts so."""

    @property
    def session_in_context(self) -> str:
        """The session's id, while the model still has all of its messages."""

    def author(self, source: str) -> Author: ...

    async def learn(self, lesson: Lesson) -> None: ...

    async def find_skills(self) -> Found: ...

    def skills_on_offer(self) -> list[Skill]: ...

    async def use_skill(self, skill: Skill) -> None: ...

    async def ask_auxiliary(self, system: str, text: str) -> str: ...

    async def delegate(self, call: "Call", subtask: Subtask, number: int, *, isolated: bool) -> "Outcome": ...

    def edited(self) -> Edited: ...

    def tell_servers(self, changes: Sequence[Change]) -> None: ...


class Outcome(Struct, frozen=True):
    text: str
    ok: bool = True
    images: tuple[Image, ...] = ()
    diffs: tuple[Diff, ...] = ()
    exit_code: int | None = None
    seen: dict[str, str] = {}
    skill: str | None = None  # the skill that the text holds


class Call(Struct):
    id: str
    host: Host
    limit_chars: int  # the most that the result may hold
    effect: Effect = Reads()
    interrupted: Outcome | None = None  # what a tool wants reported if the call is cancelled


class Tool(Struct, frozen=True):
    """One call's arguments. A subclass's docstring and fields are the description and schema that the model sees."""

    name: ClassVar[str]
    listed: ClassVar[bool] = True  # False leaves it to be found with tool_search
    alone: ClassVar[bool] = False  # True keeps its place in a batch, whatever its effect
    # True runs it without any argument that it does not know, as a call that is shown as a read or a search does.
    lenient: ClassVar[bool] = False

    def view(self, cwd: Path) -> CallView:
        raise NotImplementedError

    async def effect(self, host: Host) -> Effect:
        raise NotImplementedError

    async def run(self, call: Call) -> Outcome | Proposal:
        """A tool that edits only proposes. Raises HermesError for a failure that the model should hear of."""
        raise NotImplementedError


class Listing(Struct, frozen=True):
    """A tool as the registry holds it."""

    spec: ToolSpec
    build: Callable[[Json], Tool]  # from a call's arguments; raises InvalidInput
    listed: bool
    toolset: str
    schema: Json | None = None  # what the arguments are fitted to first; with none, `build` gets them as they came


def resolve(cwd: Path, path: str) -> Path:
    """The file that a model means by a path. The gate and the tool both get it from here."""
    if not path.strip() or "\0" in path or len(path) > 4096:
        raise InvalidInput(f"{path[:80]!r} is not a usable path.")
    joined = names.on_disk(cwd / os.path.expanduser(path))
    # After a link, `..` is the parent of where the link leads.
    return Path(os.path.realpath(joined)) if ".." in joined.parts else joined


def shown(cwd: Path, path: Path) -> str:
    return str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
