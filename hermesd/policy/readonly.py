"""The commands that provably change nothing, run nothing else and send nothing anywhere."""

import re
from collections.abc import Sequence
from itertools import pairwise

from hermesd.policy.shell import Segment

# Programs whose arguments name no file.
PATHLESS = frozenset({"echo", "pwd", "true", "false", "whoami", "uname", "basename", "dirname", "seq", "sleep", "tr"})

# For each program, the short and the long options that would write, run something or read a list of files.
_FORBIDDEN: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys((*PATHLESS, "cat", "head", "nl", "cut", "stat", "cmp", "comm", "which", "cd"), ("", ())),
    **dict.fromkeys(("realpath", "readlink", "tac", "df", "id", "tail", "nproc", "od", "paste"), ("", ())),
    **dict.fromkeys(("sha256sum", "sha1sum", "md5sum"), ("c", ("check",))),
    "ls": ("L", ("dereference",)),
    "wc": ("", ("files0-from",)),
    "du": ("L", ("files0-from", "dereference")),
    "file": ("Cfz", ("compile", "files-from", "uncompress")),
    "diff": ("rl", ("recursive", "paginate")),
    "sort": ("oT", ("output", "compress-program", "files0-from", "temporary-directory")),
    "tree": ("oRl", ()),
    "grep": ("Rd", ("dereference-recursive", "directories")),
    "rg": ("zL", ("pre", "hostname-bin", "search-zip", "follow")),
}
_FIND_ACTIONS = re.compile(r"-(exec|ok|delete|fprint|fls|files0-from|follow|L$).*")
_SED_PRINT = re.compile(r"((\d+|\$)(,(\d+|\$))?p;?)+")
_GIT_READS = frozenset({
    "status", "diff", "log", "show", "blame", "rev-parse", "rev-list", "ls-files", "ls-tree", "describe", "shortlog",
    "merge-base", "grep", "show-ref",
})  # fmt: skip
_GIT_FORBIDDEN = (
    "O",
    (
        "output",
        "ext-diff",
        "textconv",
        "open-files-in-pager",
        "no-index",
        "untracked",
        "show-signature",
        "help",
        "alternate-refs",
    ),
)
_GIT_LISTS = {
    "branch": {"-a", "-r", "-v", "-vv", "--all", "--list", "--show-current"},
    "tag": {"-l", "--list"},
    "remote": {"-v"},
    "--version": set(),
}


def is_read_only(segment: Segment) -> bool:
    if segment.assignments or not segment.words:
        return False
    program, *arguments = (word.text for word in segment.words)
    if program == "echo":
        return all(word.literal or word.substituted for word in segment.words[1:]) and segment.words[0].literal
    if not all(word.literal for word in segment.words) or segment.words[0].glob:
        return False
    if program == "git":
        return _git_reads(arguments)
    if program == "find":
        return not any(map(_FIND_ACTIONS.fullmatch, arguments))
    if program == "sed":
        prints = len(arguments) >= 2 and arguments[0] == "-n" and bool(_SED_PRINT.fullmatch(arguments[1]))
        return prints and not any(argument.startswith("-") for argument in arguments[2:])
    if program == "uniq":  # A second file would be written.
        return all(re.fullmatch("-[cdui]+", argument) for argument in arguments)
    if program == "date":  # Any other operand sets the clock.
        return all(argument == "-u" or argument.startswith("+") for argument in arguments)
    if program == "command":
        return arguments[:1] == ["-v"]
    if program == "cd":
        return len(arguments) == 1 and not arguments[0].startswith("-")
    return program in _FORBIDDEN and not has_option(arguments, *_FORBIDDEN[program])


def reads_whole_folders(program: str, arguments: Sequence[str]) -> bool:
    """Whether it prints from files that it was not given by name, secret ones among them."""
    if program == "rg":
        return not {"--files", "--version"} & set(arguments[:1])
    return program == "diff" or (program == "grep" and has_option(arguments, "r", ("recursive",)))


def pattern_position(program: str, arguments: Sequence[str]) -> int | None:
    """Which argument of a search is surely no file, though it may look like one, as /api/ does."""
    if program not in ("grep", "rg") or has_option(arguments, "ef", ("regexp", "file", "files")):
        return None
    for position, argument in enumerate(arguments):
        if not argument.startswith("-"):
            return position
        if argument == "-" or (argument.startswith("--") and "=" not in argument):
            break  # It is the pattern itself, or may take a file as its next word.
    return None


def names_target(program: str, arguments: Sequence[str]) -> bool:
    """Whether a search surely has a path after its pattern. If not, it may read the current folder."""
    valued = rf"--[^=]+|-\w*[ABCDm{'EMTdgjrt' if program == 'rg' else ''}]"
    operands = [
        argument
        for before, argument in pairwise(["", *arguments])
        if not argument.startswith("-") and not re.fullmatch(valued, before)
    ]
    return len(operands) > 1 + sum(has_option([argument], "ef") for argument in arguments)


def has_option(arguments: Sequence[str], short: str, long: Sequence[str] = ()) -> bool:
    """Counts bundled short options, and abbreviated long ones."""
    for argument in arguments:
        if argument.startswith("--"):
            name = argument[2:].partition("=")[0]
            if name and any(option.startswith(name) for option in long):
                return True
        elif argument.startswith("-") and any(letter in argument for letter in short):
            return True
    return False


def _git_reads(arguments: list[str]) -> bool:
    verb, *rest = [a for n, a in enumerate(arguments) if (n, a) != (0, "--no-pager")] or [""]
    if verb in _GIT_LISTS:
        return set(rest) <= _GIT_LISTS[verb]
    if verb in ("stash", "worktree"):
        return rest == ["list"]
    if any("%G" in argument for argument in rest):  # Checking a signature runs gpg.
        return False
    return verb in _GIT_READS and not has_option(rest, *_GIT_FORBIDDEN)
