"""The MCP servers of the daemon, and of one session."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from hermesd.core.config import Config
from hermesd.core.config.mcp import McpServerConfig
from hermesd.core.entries import Noted, Part
from hermesd.core.errors import HermesError, InvalidInput, NotFound
from hermesd.core.frontend import Peer
from hermesd.core.text import count, one_line
from hermesd.mcp import definitions, project_file
from hermesd.mcp.definitions import Definition, Launch
from hermesd.providers.presets import key_variables
from hermesd.store import grants
from hermesd.store.database import Database
from hermesd.tools.mcp import prompts, tools, trust
from hermesd.tools.mcp.link import Link
from hermesd.tools.tool import Host, Listing
from hermesd.workspace import git

# These count from when a server was first started, so that one that hangs does not hold up every turn.
_PROMPT_WAIT_S = 2
_SEARCH_WAIT_S = 30
_LATER_WAIT_S = 10  # for a new attempt, or new lists
_RETRY_WAIT_S = 1


class Hub:
    """One for the daemon."""

    def __init__(self, home: Path, database: Database, child_env: Mapping[str, str]) -> None:
        self.database = database
        self._home = home
        self._child_env = child_env
        self._links: list[Link] = []

    def acquire(self, launch: Launch, user: Callable[[], None]) -> Link:
        link = next((link for link in self._links if link.users and link.launch == launch), None)
        if link is None:
            self._links.append(link := Link(launch, self._home, self._child_env))
            link.start()
        link.users.add(user)
        return link

    def release(self, link: Link, user: Callable[[], None]) -> None:
        link.users.discard(user)
        if not (link.users or link.callers):
            link.stop()

    async def stop_idle(self, idle_s: float) -> None:
        """Called every few seconds."""
        for link in self._links:
            idle = link.connection and time.monotonic() - link.used_at > idle_s
            if not link.callers and (idle or not link.users):
                link.stop()
        self._links = [link for link in self._links if link.users or not link.stopped]

    async def close(self) -> None:
        for link in self._links:
            link.users.clear()
            link.stop()
        for link in self._links:
            await link.wait_stopped()


class Servers:
    """One for each live session, shared with its subagents."""

    def __init__(self, hub: Hub, on_prompts_changed: Callable[[], None]) -> None:
        self._hub = hub
        self._on_prompts_changed = on_prompts_changed
        self._cwd: Path | None = None
        self._offered: dict[str, Mapping[str, McpServerConfig]] = {}  # by editor
        self._prompter: str | None = None  # the editor whose servers and environment are in use
        self._turn: Callable[[], Host | None] = lambda: None
        self._attaching: asyncio.Task[None] | None = None
        self._definitions: list[Definition] = []
        self._links: dict[str, Link] = {}
        self._unused: dict[str, str] = {}  # why each of the others has no link
        self._problems: list[str] = []
        self._reported: set[str] = set()
        self._put_off: set[str] = set()  # the subjects of "Not now"
        self._listings: tuple[Listing, ...] = ()
        self._commands: dict[str, prompts.Command] = {}
        self._told = False

    def attach(self, config: Config, peer: Peer, cwd: Path, offered: Mapping[str, McpServerConfig]) -> None:
        """A client opened the session, offering these servers. Never waits."""
        self._cwd, self._offered[peer.editor] = cwd, offered
        # An editor that only follows must not swap the servers under the one that prompts.
        if self._prompter == peer.editor or (self._prompter is None and (offered or not self._links)):
            earlier = self._attaching

            async def start() -> None:
                if earlier:
                    await asyncio.wait([earlier])
                with contextlib.suppress(HermesError):  # The first prompt tries again, and says why.
                    await self._update(config, peer)

            if offered or config.mcp_servers or self._links or project_file.find(cwd):
                self._attaching = asyncio.create_task(start())

    async def begin_turn(self, host: Host) -> None:
        """Called before each prompt is logged, so it must cost nothing where there are no servers."""
        await self._prepare(host)
        self._turn = weakref.ref(host)
        # The user may have signed in to a server, or mended it, since it failed.
        failed = [link for link in self._links.values() if link.failure and not link.running]
        for link in failed:
            link.start()
        await self._wait(_PROMPT_WAIT_S, _RETRY_WAIT_S if any(link.launch.config.url for link in failed) else 0)
        await self._report(host)
        links = list(self._links.values())
        self._told = self._told or bool(links)
        # A subagent has not seen the note, and compaction or a rewind may have taken it.
        if self._told and (note := tools.note(links, self._listings)) != host.last_note(tools.NOTE_OPENING):
            await host.commit(Noted(note))

    async def settled(self) -> None:
        """Wait, for a bounded time, for connections in progress."""
        await self._wait(_SEARCH_WAIT_S, _LATER_WAIT_S)
        if host := self._turn():
            await self._report(host)

    def listings(self) -> tuple[Listing, ...]:
        """The tools known just now."""
        return self._listings

    def prompts(self) -> Sequence[tuple[str, str, str | None]]:
        """Each prompt's command name, description and hint."""
        return [(name, one_line(c.prompt.description, 200), c.hint) for name, c in self._commands.items()]

    async def expand(self, host: Host, name: str, argument: str) -> Sequence[Part]:
        """What one of those commands sends to the model."""
        await self._prepare(host)  # Trust may have been revoked.
        await self._wait(_SEARCH_WAIT_S, _LATER_WAIT_S)
        if name not in self._commands:
            raise NotFound(f"The prompt {name} is no longer on offer. /mcp shows the servers.")
        return await self._commands[name].expand(host, argument)

    async def describe(self, host: Host, argument: str) -> str:
        """The reply to /mcp."""
        action, _, name = argument.strip().partition(" ")
        if action == "restart":
            self._put_off.clear()
        await self._prepare(host)
        chosen = name.strip() if action == "restart" else argument.strip()
        shown = [definition for definition in self._definitions if chosen in ("", definition.name)]
        if chosen and not shown:
            raise NotFound(
                f"There is no MCP server {one_line(chosen, 64)}. Use `/mcp [NAME]` or `/mcp restart [NAME]`."
            )
        for definition in shown:
            if link := self._links.get(definition.name):
                if action == "restart":
                    link.stop()
                if action == "restart" or link.failure:
                    link.start()
        await self._wait(_SEARCH_WAIT_S, _LATER_WAIT_S)
        rows = [f"- `{d.name}` ({d.source}) {self._state(d.name)}" for d in shown]
        if chosen:
            specs = [listing.spec for listing in self._listings if listing.toolset == tools.toolset_of(chosen)]
            rows += [f"  - `{spec.name}`: {one_line(spec.description, 100)}" for spec in specs]
            rows += [f"  - `/{c.name}`" for c in self._commands.values() if c.link.name == chosen]
        rows += [] if chosen else [f"- {problem}" for problem in self._problems]
        return "\n".join(rows) or "There are no MCP servers. Add one in your editor, config.toml or .mcp.json."

    async def close(self) -> None:
        """The session may be attached to again afterwards."""
        await self._attached()
        links, self._prompter = list(self._links.values()), None
        self._offered.clear()
        self._use({})
        for link in links:
            if not (link.users or link.callers):
                await link.wait_stopped()

    async def _attached(self) -> None:
        if self._attaching and not self._attaching.done():
            await asyncio.wait([self._attaching])

    async def _prepare(self, host: Host) -> None:
        """Bring the servers into line with the prompting connection, and ask about the repository's."""
        await self._attached()
        self._cwd, self._prompter = self._cwd or host.cwd, host.peer.editor
        for definition in await self._update(host.config, host.peer):
            if (subject := trust.subject(definition)) not in self._put_off:
                if await trust.ask(host, definition):
                    await self._update(host.config, host.peer)
                else:
                    self._put_off.add(subject)

    async def _update(self, config: Config, peer: Peer) -> list[Definition]:
        """Returns the servers that wait for the user's trust."""
        assert self._cwd
        project: dict[str, McpServerConfig] = {}
        problems: list[str] = []
        if path := project_file.find(cwd := self._cwd):
            project, problems = await to_thread.run_sync(project_file.read, path)
        known = definitions.merge(config.mcp_servers, self._offered.get(peer.editor, {}), project)
        held = await grants.of_project(self._hub.database, str(git.project_of(cwd))) if known else {}
        launches, unused, waiting = {}, {}, []
        for definition in known:
            name, keys = definition.name, key_variables(config)
            if not definition.config.enabled:
                unused[name] = "is switched off."
                continue
            try:
                launch = await to_thread.run_sync(definitions.launch_of, definition, cwd, peer.env, keys)
            except InvalidInput as error:
                unused[name] = f"was not started: {error}."
                continue
            loads, apart = await to_thread.run_sync(definitions.without_project_code, definition, launch, cwd)
            definition = structs.replace(definition, loads=loads)
            needs_trust = loads or definition.origin == ".mcp.json"
            trusted = trust.decided(definition, held) if needs_trust else False
            waiting += [definition] * (trusted is None)
            if chosen := launch if trusted else apart:
                launches[name] = chosen
            elif trusted is None:
                unused[name] = "waits for your trust. `/mcp restart` asks again."
            else:
                unused[name] = "is never used here. `/grants` and `/revoke` change that."
            if trusted and definition.origin == ".mcp.json":
                for variable in definitions.unset_variables(definition.config, peer.env.keys() - keys):
                    problems.append(f"The MCP server {name} needs the variable {variable}, and gets only its name.")
        self._definitions, self._unused, self._problems = known, unused, problems
        self._use(launches)
        return waiting

    def _use(self, launches: Mapping[str, Launch]) -> None:
        before, self._links = self._links, {n: self._hub.acquire(x, self._changed) for n, x in launches.items()}
        for link in before.values():
            if self._links.get(link.name) is not link:
                self._hub.release(link, self._changed)
        if before != self._links:
            self._changed()

    def _changed(self) -> None:
        links, before = list(self._links.values()), self.prompts()
        self._listings, self._commands = tools.listings_of(links), prompts.commands_of(links)
        if self.prompts() != before:
            self._on_prompts_changed()

    async def _wait(self, first_s: float, later_s: float) -> None:
        await self._attached()
        began = time.monotonic()
        for link in list(self._links.values()):
            if not link.settled.is_set():
                with anyio.move_on_after(max(link.started_at + first_s, began + later_s) - time.monotonic()):
                    await link.settled.wait()

    async def _report(self, host: Host) -> None:
        """Each problem once, until it has gone away."""
        states = {name: link.failure for name, link in self._links.items()}
        states |= {name: why for name, why in self._unused.items() if why.startswith("was not started")}
        current = [*self._problems, *(f"The MCP server {name} {why}" for name, why in states.items() if why)]
        # A server's last output may differ each time, with the same cause.
        earlier, self._reported = self._reported, {_gist(problem) for problem in current}
        for problem in current:
            if _gist(problem) not in earlier:
                await host.notify(problem)

    def _state(self, name: str) -> str:
        if (link := self._links.get(name)) is None:
            return self._unused[name]
        if link.failure and not link.connection:
            return link.failure
        if link.running and not link.connection:
            return "is connecting."
        offers = link.offers
        has = f"{count(len(offers.tools), 'tool')}, {count(len(offers.prompts), 'prompt')}"
        state = "is connected" if link.connection else "is stopped until it is next used"
        return f"{state}: {has}{', resources' if offers.resources else ''}."


def _gist(problem: str) -> str:
    return problem.partition(" Its last output")[0]
