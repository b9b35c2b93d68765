"""Where commands run. `Backend` itself is this machine; the others are built on it."""

import contextlib
import os
import secrets
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import Struct

from hermesd.core.config.terminal import TerminalConfig
from hermesd.core.errors import HermesError
from hermesd.environments.orphans import MARKER
from hermesd.environments.process import Listener, Process

Env = Mapping[str, str]

START_TIMEOUT_S = 120  # An image may have to be pulled.
QUIET = {
    "PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat", "EDITOR": "false", "VISUAL": "false", "GIT_EDITOR": "false",
    "GIT_SEQUENCE_EDITOR": "false", "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb", "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1", "GIT_OPTIONAL_LOCKS": "0",
}  # fmt: skip
# With these, a command would not mean what the gate took it to mean.
UNSETTLING = ("BASH_ENV", "ENV", "CDPATH", "SHELLOPTS", "BASHOPTS", "GLOBIGNORE", "POSIXLY_CORRECT", "GREP_OPTIONS")


class Site(Struct, frozen=True):
    """All that a backend is opened for."""

    config: TerminalConfig
    roots: tuple[Path, ...]
    state: Path  # this daemon's state directory
    all_state: Path  # the folder that holds every profile's


class Backend:
    note = ""  # what the model should know about it
    noted = False

    def __init__(self, site: Site, marker: str) -> None:
        self.site = site
        self.config = site.config
        self.options = [os.path.expanduser(option) for option in site.config.options]
        # A root inside another adds nothing, and a command could swap it for a link to elsewhere.
        self.roots = [r for r in dict.fromkeys(site.roots) if not any(other in r.parents for other in site.roots)]
        self._marker = marker
        self._scratch: Path | None = None

    @property
    def usable(self) -> bool:
        return True

    async def open(self, env: Env) -> None:
        """Raises HermesError unless commands can run there. Whatever happens, `close` must follow."""

    async def start(
        self, command: str, cwd: Path, env: Env, *, stdin: bool = False, listener: Listener | None = None
    ) -> Process:
        arguments = [shutil.which("bash") or "/bin/sh", "-c", command]
        return await Process(command, listener).start(arguments, cwd, self.environment(env, cwd), stdin=stdin)

    async def launcher(self, env: Env) -> Sequence[str]:
        """The arguments to put before a program that would obey files which commands can write."""
        return ()

    async def close(self) -> None:
        if self._scratch:
            await to_thread.run_sync(_remove, self._scratch)

    def environment(self, env: Env, cwd: Path) -> dict[str, str]:
        kept = {k: v for k, v in env.items() if k not in UNSETTLING and not k.startswith("BASH_FUNC_")}
        return {**kept, **QUIET, MARKER: f"{self._marker}{secrets.token_hex(4)}", "PWD": str(cwd)}

    def refusal(self, why: str) -> HermesError:
        return HermesError(
            f"The {self.config.backend} backend cannot start, so nothing ran: {why.strip()}\n"
            "The user has to mend that, or change [terminal] in config.toml and start a new session."
        )

    def find(self, env: Env, *names: str) -> str:
        """Never from the workspace, where a command could have put it."""
        folders = [Path(os.path.realpath(p)) for p in env.get("PATH", os.defpath).split(":") if os.path.isabs(p)]
        path = ":".join(str(folder) for folder in folders if not self.holds(folder))
        for name in names:
            if found := shutil.which(os.path.expanduser(name), path=path):
                return found
        raise self.refusal(f"{' or '.join(names)} was not found. Is it installed, and on PATH?")

    def holds(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.roots)

    def make_scratch(self, env: Env) -> Path:
        """A private folder that goes with the backend. Those that a killed daemon left go now. Blocking."""
        parent = self.site.state / "scratch"
        parent.mkdir(mode=0o700, exist_ok=True)
        for old in parent.iterdir():
            if not old.name.startswith(env[MARKER]):
                _remove(old)
        self._scratch = Path(tempfile.mkdtemp(prefix=env[MARKER], dir=parent))
        return self._scratch

    async def prove_same_files(self, env: Env) -> None:
        """In each root a command must read a file made here, and make one that shows here."""
        token = secrets.token_hex(8)
        for root in self.roots:
            ours, theirs = root / f".hermesd-probe-{token}", root / f".hermesd-probe-{token}-reply"
            try:
                try:
                    ours.write_text(token)
                    test = f"cat {shlex.quote(str(ours))} > {shlex.quote(str(theirs))}"
                except OSError as error:
                    if root == self.roots[0]:
                        raise self.refusal(f"it needs to write a test file in {root}: {error.strerror}.") from None
                    test = f"test -d {shlex.quote(str(root))}"  # A read-only folder allows no better proof.
                code, said = await self._attempt(f"echo {token}; {test}", env)
                if token not in said.split():
                    raise self.refusal(said or "it did not answer.")
                if code != 0 or (ours.exists() and not (theirs.is_file() and theirs.read_text() == token)):
                    raise self.refusal(
                        f"commands there and the file tools here do not see the same files. {root} must be one folder, "
                        f"writable, at the same path on both sides.{said.partition(token)[2]}"
                    )
            finally:
                for path in (ours, theirs):
                    with contextlib.suppress(OSError):
                        path.unlink()

    async def _attempt(self, command: str, env: Env) -> tuple[int | None, str]:
        process = await self.start(command, Path("/"), env)
        try:
            await process.wait(START_TIMEOUT_S)
        finally:
            if not process.exited:
                with anyio.CancelScope(shield=True):
                    await process.kill()
        return process.exit_code, process.output.since(0, 2000)


def git_folders(root: Path) -> list[Path]:
    """What git needs beyond a root: the work tree around it, and the repository of which that is a worktree."""
    top = next((p for p in (root, *root.parents) if os.path.lexists(p / ".git")), None)
    if top is None:
        return []
    folders = [top] if top != root else []
    with contextlib.suppress(OSError, ValueError):
        # Git's own link back, since a command could write a .git file that points anywhere.
        private = git_pointer(top / ".git")
        if private and private.parent.name == "worktrees" and git_pointer(private / "gitdir") == top / ".git":
            folders += [private.parent.parent] if (private.parent.parent / "HEAD").is_file() else []
    return folders


def git_pointer(file: Path) -> Path | None:
    """Where a .git file leads."""
    with contextlib.suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size < 8192:
            return Path(os.path.realpath(file.parent / file.read_text().removeprefix("gitdir:").strip()))
    return None


def _remove(folder: Path) -> None:
    for top, folders, _ in os.walk(folder):  # Some tools make their caches read-only.
        for path in (os.path.join(top, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
