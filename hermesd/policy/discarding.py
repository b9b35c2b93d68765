"""Recognises the git commands that discard uncommitted work or rewrite history."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from hermesd.core.errors import HermesError
from hermesd.environments import git
from hermesd.policy import options

# Verbs, with the options and the operands that make each destroy something.
_DESTROYS = {
    "push": ("-f -d --force-with-lease --delete --mirror --prune", r"[+:].+"),
    "reset": ("--hard --merge", ""),
    "checkout": ("-f -p --force --patch --ours --theirs --pathspec-from-file", ""),
    "checkout-index": ("-f --force", ""),
    "read-tree": ("-u", ""),
    "switch": ("-f --force --discard-changes", ""),
    "apply": ("-R --reverse", ""),
    "branch": ("-D -f --force", ""),
    "stash": ("", "drop|clear"),
    "reflog": ("", "expire|delete"),
    "update-ref": ("-d", ""),
    **dict.fromkeys(("worktree", "submodule", "rm", "mv"), ("-f --force", "")),
    **dict.fromkeys(("merge", "rebase", "cherry-pick", "revert", "am"), ("--abort --skip", "")),
    **dict.fromkeys(("filter-branch", "filter-repo"), ("", "")),
}
_VALUED = {
    "checkout": "-b -B --orphan",
    "switch": "-c -C",
    "restore": "-s --source",
    "clean": "-e --exclude",
    "push": "-o",
    "merge": "-m -s -X",
    "stash": "-m --message",
    "worktree": "-b -B",
    "rebase": "-x --exec",
}
_BUILT_IN = frozenset({
    *_DESTROYS, *_VALUED, "add", "commit", "status", "diff", "log", "show", "fetch", "pull", "grep", "blame", "tag",
    "rev-parse", "ls-files", "remote", "config", "init", "clone", "",
})  # fmt: skip


class Repository(Struct, frozen=True):
    """Where a command may run. With no folders, nothing is known of that."""

    folders: Sequence[Path] = ()
    env: Mapping[str, str] = {}

    def ask(self, *arguments: str) -> str:
        """What git says in those folders, where it does not fail. Blocks."""
        said = b""
        for folder in self.folders:
            with contextlib.suppress(HermesError):
                said += git.run(folder, self.env, *arguments, timeout_s=5)
        return os.fsdecode(said).strip()


class Call(Struct, frozen=True):
    verb: str
    rest: Sequence[str]
    repository: Repository
    aliases: Mapping[str, str]  # those that the command itself defines


def parse(arguments: Sequence[str], repository: Repository) -> Call:
    given = options.split(arguments, "-C -c --git-dir --work-tree --namespace --config-env")
    at = given.positions[0] if given.positions else len(arguments)
    own = options.split(arguments[:at], "-C -c")
    repository = Repository() if own.has("--git-dir --work-tree") else repository
    for folder in own.values("-C"):
        repository = Repository([start / folder for start in repository.folders], repository.env)
    aliases = {key.lower(): value for key, _, value in (setting.partition("=") for setting in own.values("-c"))}
    return Call(arguments[at] if given.positions else "", arguments[at + 1 :], repository, aliases)


def destroys(call: Call) -> bool:
    verb, given = call.verb, options.split(call.rest, _VALUED.get(call.verb, ""))
    if _is_unknown(verb) or verb.startswith("filter-"):
        return True
    if given.has("-h") or "--help" in given.names:
        return False
    if verb in ("clean", "push", "rm", "mv") and given.has("-n --dry-run") and not given.has("--no-dry-run"):
        return False
    if verb == "rm" and given.has("--cached"):
        return False
    if verb == "restore":
        return not given.has("-S --staged") or given.has("-W --worktree")
    if verb == "clean" or (verb == "reset" and any(re.fullmatch(r"\$\{?\w+\}?", word) for word in call.rest[:1])):
        return True
    if verb == "apply" and given.has("--check --cached --stat"):
        return given.has("--apply") and given.has("-R --reverse")
    if verb == "checkout" and not given.has("-b -B --orphan --detach"):
        paths_follow = given.end is not None and given.end < len(call.rest) - 1
        if paths_follow or len(given.operands) > 1 or any(_is_path(x, call.repository) for x in given.operands):
            return True
    flags, words = _DESTROYS.get(verb, ("", ""))
    operands = given.operands if verb == "push" else given.operands[:1]
    return given.has(flags) or bool(words and any(re.fullmatch(words, word) for word in operands))


def inner_commands(call: Call) -> Iterator[str]:
    """The command lines that git would run in its turn."""
    rest = " ".join(call.rest)
    if call.verb == "rebase":
        yield from options.split(call.rest, _VALUED["rebase"]).values("-x --exec")
    elif call.verb in ("submodule", "bisect"):
        yield from re.findall(r"(?:foreach|run) (?:--\w+ )*(.*)", rest, re.DOTALL)
    elif call.verb not in _BUILT_IN:
        key = f"alias.{call.verb.lower()}"
        for alias in [call.aliases[key]] if key in call.aliases else call.repository.ask("config", key).splitlines():
            yield f"{alias[1:]} {rest}" if alias.startswith("!") else f"git {alias} {rest}"


def overwrites(call: Call, targets: Sequence[str]) -> bool:
    """Whether it prints a committed version of a file that the command also writes."""
    if call.verb not in ("show", "cat-file"):
        return call.verb == "archive" and "." in targets
    names = [os.path.normpath(word.rpartition(":")[2]) for word in call.rest if ":" in word]
    folders = call.repository.folders or [Path("/")]
    tops = [up for folder in folders for up in folder.parents if os.path.lexists(up / ".git")]
    written = {os.path.realpath(folder / target) for folder in folders for target in targets}
    return any(os.path.realpath(folder / name) in written for folder in (*folders, *tops) for name in names)


def _is_unknown(word: str) -> bool:
    return bool(re.search(r"[$`]|\{\}", word))


def _is_path(name: str, repository: Repository) -> bool:
    """Whether `git checkout NAME` would take the name for a path, as it does where no branch has that name."""
    if _is_unknown(name) or re.search(r"[*?\[:]|(^|/)\.|/$|^[/~]|\{.*,", name):  # No branch has such a name.
        return True
    if name == "-" or not repository.folders:
        return name != "-"
    # Anywhere in the repository, since a shell within the command may have gone to another folder.
    exists = any(os.path.lexists(folder / name) for folder in repository.folders)
    if not exists and not repository.ask("ls-files", "--", f":/{name}", f":/*/{name}", f":/*/{name}/*"):
        return False
    refs = repository.ask("for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags").splitlines()
    if f"refs/heads/{name}" in refs or f"refs/tags/{name}" in refs:
        return False
    # Where a remote's branch and a file have the same name, git refuses.
    return not repository.ask("for-each-ref", f"refs/remotes/*/{name}")
