"""Recognises commands that destroy work or reach beyond the project. A seat belt, not a sandbox."""

import os
import re
from collections.abc import Iterator

from hermesd.policy import shell
from hermesd.policy.readonly import has_option

_MAX_NESTING = 5
_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "fish"})
_INTERPRETERS = re.compile(r"(ba|z|da|k|fi)?sh|python[\d.]*|perl|ruby|node|php|source|eval|\.")
_WRAPPERS = frozenset({
    "env", "command", "builtin", "exec", "nohup", "nice", "ionice", "time", "timeout", "xargs", "setsid", "stdbuf",
    "watch", "busybox", "find", "parallel", "flock", "uv", "poetry", "npx",
})  # fmt: skip
_ALWAYS = {
    "runs as another user": "sudo su doas pkexec",
    "can erase a disk or a file for good": "mkfs mke2fs fdisk sfdisk parted wipefs shred blkdiscard mkswap",
    "changes the running system": "shutdown reboot halt poweroff mount umount iptables nft crontab",
    "ends processes by name": "killall pkill",
}
_PROGRAMS = {program: reason for reason, programs in _ALWAYS.items() for program in programs.split()}
# Git verbs, with the short options, long options and words that make each destroy something.
_GIT: dict[str, tuple[str, tuple[str, ...], str]] = {
    "push": ("fd", ("force", "force-with-lease", "delete", "mirror", "prune"), r"[+:].+"),
    "reset": ("", ("hard",), ""),
    "clean": ("f", ("force",), ""),
    "checkout": ("f", ("force",), r"--|\./?"),
    "switch": ("f", ("force", "discard-changes"), ""),
    "branch": ("D", ("force",), ""),
    "stash": ("", (), "drop|clear"),
    "reflog": ("", (), "expire|delete"),
    "update-ref": ("d", (), ""),
    "filter-branch": ("", (), ".*"),
    "filter-repo": ("", (), ".*"),
}
_PHRASES = {
    "publishes a package": r"(npm|pnpm|yarn|cargo|uv|poetry) (un)?publish\b|twine upload\b",
    "destroys infrastructure": r"(terraform|tofu|pulumi) destroy\b|kubectl .*\bdelete\b|docker \w+ prune\b",
    "changes the running system": r"systemctl .*\b(stop|disable|mask|restart|reboot|poweroff)\b|kill .* -1$",
    "writes to a device": r"dd .*\bof=/dev/(?!null)",
    "drops data": r"(?i:(psql|mysql|mariadb|sqlite3) .*\b(drop (table|database|schema)|truncate)\b)",
    "drives hermesd itself, which could approve its own work": r"hermesd .*(--mode|--stdio|daemon stop)",
}


def danger(command: str, depth: int = 0) -> str | None:
    """Why the command always asks, if it does."""
    if depth > _MAX_NESTING:
        return "it nests commands too deeply to judge"
    script = shell.parse(command)
    commands = [[word.text for word in segment.words] for segment in script.segments]
    if re.search(r"(\S+)\s*\(\)\s*\{\s*\1\s*\|\s*\1\s*&", command[:2000]):
        return "it is a fork bomb"
    if any(re.match(r"/dev/(sd|hd|vd|xvd|nvme|disk|mmcblk)|/(etc|boot)/", word.text) for word in script.writes):
        return "it writes to a device or a system file"
    if any(
        segment.words and not segment.words[0].literal and "/" not in segment.words[0].text
        for segment in script.segments
    ):
        return "the program that it runs is only known once it runs"
    if _runs_download(script):
        return "it runs code straight from the network"
    nested = [text for words in commands for text in _nested(words)]
    if not script.understood and depth == 0:
        # The grammar misses backticks in some places, and a here-document may be a shell's script.
        nested += re.findall(r"`([^`]+)`", command)
        if any(words and os.path.basename(words[0]) in _SHELLS for words in commands) or not commands:
            nested += command.split("\n")
    reasons = (_judge(tail) for words in commands for tail in _unwrapped(words))
    return next(filter(None, reasons), None) or next(filter(None, (danger(text, depth + 1) for text in nested)), None)


def _unwrapped(words: list[str]) -> Iterator[list[str]]:
    """The command, and whatever it could be wrapping. Trying each tail spares knowing every wrapper's options."""
    if words:
        for start in range(min(len(words), 40) if os.path.basename(words[0]) in _WRAPPERS else 1):
            yield [os.path.basename(words[start]), *words[start + 1 :]]


def _nested(words: list[str]) -> Iterator[str]:
    for program, *arguments in _unwrapped(words):
        if program in ("eval", "watch"):
            yield " ".join(arguments)
        elif program in (*_SHELLS, "ssh", "trap") or (program == "env" and has_option(arguments, "S")):
            yield from (argument for argument in arguments if " " in argument)


def _runs_download(script: shell.Script) -> bool:
    programs = [(os.path.basename(s.words[0].text), s) for s in script.segments if s.words]
    if not any(program in ("curl", "wget", "base64") for program, _ in programs):
        return False
    for program, segment in programs:
        operands = [word for word in segment.words[1:] if not word.text.startswith("-")]
        from_input = segment.fed and (not operands or program in _SHELLS)
        if _INTERPRETERS.fullmatch(program) and (from_input or any("(" in w.text and not w.literal for w in operands)):
            return True
    return False


def _judge(words: list[str]) -> str | None:
    program, *arguments = words
    if reason := _PROGRAMS.get(program.partition(".")[0]):
        return f"it {reason}"
    if program == "rm" and has_option(arguments, "rR", ("recursive",)):
        return "it deletes whole folders"
    if program == "find" and ("-delete" in arguments or "rm" in arguments):
        return "it deletes every file that it finds"
    if program == "rsync" and any(argument.startswith("--del") for argument in arguments):
        return "it deletes files at its destination"
    if program in ("chmod", "chown", "chgrp") and has_option(arguments, "R", ("recursive",)):
        return "it changes who may use whole folders"
    if program == "git" and _git_destroys(arguments):
        return "it discards work or rewrites history"
    line = " ".join(words)[:2000]
    return next((f"it {reason}" for reason, pattern in _PHRASES.items() if re.match(pattern, line, re.DOTALL)), None)


def _git_destroys(arguments: list[str]) -> bool:
    while arguments and arguments[0].startswith("-"):
        arguments = arguments[2 if arguments[0] in ("-C", "-c", "--git-dir", "--work-tree") else 1 :]
    verb, *rest = arguments or [""]
    if verb == "restore":
        return not has_option(rest, "S", ("staged",)) or has_option(rest, "W", ("worktree",))
    short, long, words = _GIT.get(verb, ("", (), ""))
    return has_option(rest, short, long) or bool(words and any(re.fullmatch(words, word) for word in rest))
