"""Recognises commands that destroy work or reach beyond the project. A seat belt, not a sandbox."""

import ast
import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

from hermesd.policy import shell
from hermesd.policy.readonly import has_option

MAX_NESTING = 5
_MAX_JUDGED_CHARS = 4 * shell.MAX_COMMAND_BYTES
_TOO_INVOLVED = "it is too involved to judge"
_SYSTEM_FILE = r"/dev/(sd|hd|vd|xvd|nvme|disk|mmcblk)|/(etc|boot)/"
_PYTHON_RUNNERS = frozenset({"system", "popen", "run", "call", "check_call", "check_output", "Popen", "getoutput"})
_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "fish"})
_INTERPRETERS = re.compile(r"(ba|z|da|k|fi)?sh|python[\d.]*|perl|ruby|node|php|source|eval|\.")
_WRAPPERS = frozenset({
    "env", "command", "builtin", "exec", "nohup", "nice", "ionice", "time", "timeout", "xargs", "setsid", "stdbuf",
    "watch", "busybox", "find", "parallel", "flock", "uv", "poetry", "npx", "coproc", "strace", "taskset",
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
    "worktree": ("f", ("force",), ""),
    "rm": ("f", ("force",), ""),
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
    "drives hermesd, which could approve its own work": r"(python\S* -m )?hermesd .*(--mode|--stdio|daemon stop)",
}


def danger(command: str) -> str | None:
    """Why the command always asks, if it does."""
    return _first_danger([command])


def danger_in_python(code: str) -> str | None:
    """The same for a script, as far as its plain text tells. What it asks of tools is judged call by call."""
    return _first_danger(_commands_in_python(code))


def _first_danger(texts: list[str]) -> str | None:
    seen: set[str] = set()
    room = _MAX_JUDGED_CHARS
    for _ in range(MAX_NESTING + 1):
        fresh, texts = [text for text in dict.fromkeys(texts) if text not in seen], []
        seen.update(fresh)
        for text in fresh:
            if (room := room - len(text) - 50) < 0:
                return _TOO_INVOLVED
            script = shell.parse(text)
            if reason := _judge_script(text, script):
                return reason
            texts += _inner_scripts(text, script)
    return _TOO_INVOLVED if set(texts) - seen else None


def _judge_script(text: str, script: shell.Script) -> str | None:
    if script.too_involved:
        return _TOO_INVOLVED
    if re.search(r"(?<![\w:])([\w:]{1,40})\s*\(\)\s*\{\s*\1\s*\|\s*\1\s*&", text):
        return "it is a fork bomb"
    if any(re.match(_SYSTEM_FILE, word.text) for word in script.writes):
        return "it writes to a device or a system file"
    if _runs_download(script):
        return "it runs code straight from the network"
    for segment in script.segments:
        for program in segment.words[:1]:
            name = program.text.rpartition("/")[2]
            if (not program.literal and re.search(r"[$`{)]", name)) or (program.glob and name not in ("[", "[[")):
                return "the program that it runs is only known once it runs"
        if reason := next(filter(None, map(_judge, _unwrapped(segment))), None):
            return reason
    return None


def _inner_scripts(text: str, script: shell.Script) -> Iterator[str]:
    """Text that would be run in its turn."""
    fed_shell = fed_python = False
    for segment in script.segments:
        for program, *arguments in _unwrapped(segment):
            if program in ("eval", "watch"):
                yield " ".join(arguments)
            elif program in (*_SHELLS, "ssh", "trap", "flock") or (program == "env" and has_option(arguments, "S")):
                runs_word = program == "trap" or has_option(arguments, "c")
                yield from (argument for argument in arguments[: 2 if runs_word else 0] if argument[:1] != "-")
                yield from (argument for argument in arguments if " " in argument)
                fed_shell |= segment.fed or bool(script.inputs)
            elif program.startswith("python"):
                yield from (c for flag, code in pairwise(arguments) if flag == "-c" for c in _commands_in_python(code))
                fed_python = True
    if fed_python:
        yield from (command for code in script.inputs for command in _commands_in_python(code))
    if fed_shell:
        yield from script.inputs
        said = ([word.text for word in segment.words] for segment in script.segments)
        yield from (" ".join(words[1:]).replace("\\n", "\n") for words in said if words[:1] in (["echo"], ["printf"]))
    if not script.understood:
        live = text
        for inert in script.inert if "`" in text else ():
            live = live.replace(inert, "_", 1)
        yield from re.findall(r"`([^`]+)`", live)  # The grammar misses these in some places.
    if script.garbled:
        # Without the grammar's help: every piece that could be a command.
        joined = re.sub(r"\\\n|[\\'\"]", "", text)
        yield from (piece.replace(",", " ") for piece in re.split(r"[\n;&|(){}]", joined) if _is_plain(piece))


def _is_plain(piece: str) -> bool:
    return bool(re.match(r"\s*[\w./-]+([\s,]|$)", piece))


def _unwrapped(segment: shell.Segment) -> Iterator[list[str]]:
    """The command, and whatever it could be wrapping. Trying each tail spares knowing every wrapper's options."""
    words = [word.text for word in segment.words]
    if words:
        for start in range(min(len(words), 40) if os.path.basename(words[0]) in _WRAPPERS else 1):
            yield [os.path.basename(words[start]), *words[start + 1 :]]


def _commands_in_python(code: str) -> list[str]:
    """The commands that a script spells out, and those that its calls amount to."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    commands = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if name == "rmtree":
                commands.append("rm -r")
            elif name in _PYTHON_RUNNERS and node.args:
                commands.append(_spelt(node.args[0]))
    return commands


def _spelt(node: ast.expr) -> str:
    if isinstance(node, ast.List | ast.Tuple):
        return shlex.join(map(_spelt, node.elts))
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_spelt, node.values))
    if isinstance(node, ast.BinOp) and isinstance(node.left, ast.Constant):
        return _spelt(node.left) + "_"
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "_"


def _runs_download(script: shell.Script) -> bool:
    commands = [(words, segment) for segment in script.segments for words in _unwrapped(segment)]
    if not any(words[0] in ("curl", "wget", "base64") for words, _ in commands):
        return False
    for (program, *arguments), segment in commands:
        has_script = any(not argument.startswith("-") for argument in arguments) and arguments[:1] != ["-"]
        from_input = segment.fed and (not has_script or program in _SHELLS)
        substituted = any(re.search("[(`]", word.text) and not word.literal for word in segment.words[1:])
        if _INTERPRETERS.fullmatch(program) and (from_input or substituted):
            return True
    return False


def _judge(words: list[str]) -> str | None:
    program, *arguments = words
    if reason := _PROGRAMS.get(program.partition(".")[0]):
        return f"it {reason}"
    if program == "rm" and has_option(arguments, "rR", ("recursive",)):
        return "it deletes whole folders"
    if program in ("find", "xargs") and any(os.path.basename(word) in ("-delete", "rm") for word in arguments):
        return "it deletes every file that it finds"
    if program == "tee" and any(re.match(_SYSTEM_FILE, argument) for argument in arguments):
        return "it writes to a device or a system file"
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
