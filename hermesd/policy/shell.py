"""Parses a command line into the simple commands and redirects that it would carry out."""

import math
import re
import time
from functools import cache

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, Node, Parser

MAX_COMMAND_BYTES = 100_000  # Linux passes at most 128 KiB in one argument.
MAX_DEPTH = 40
# On some malformed input the grammar's time, and with long pipelines its memory, grow with the square of the length.
MAX_PIPES = 2000
_MAX_PARSING_S = 1.0

_SEQUENCES = frozenset({"program", "list", "pipeline", "subshell", "negated_command", "redirected_statement"})
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution"})
_PUNCTUATION = frozenset({"&&", "||", ";", "|", "|&", "(", ")", "!", "$(", "<(", ">(", "comment"})
_SINKS = frozenset({"/dev/null", "/dev/stdout", "/dev/stderr"})
# The grammar and bash disagree about where words end around these, or the grammar skips them.
_SUSPECT = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\xa0\u2000-\u200f\u2028-\u202f\u2060\u3000\ufeff]"
    r"|(?<![^\\][ \t])\\\n|(?<!\w)\\[^\S\n]|\\[^\S\n](?!\w)"
)
_GAP = re.compile(rb"(?:[ \t]|\\\n)+")


class Word(Struct, frozen=True):
    text: str  # without quotes; as written where it is not literal
    literal: bool = True  # False if a variable or a substitution decides the value
    glob: bool = False
    substituted: bool = False  # only the output of commands, which are judged on their own, makes it vary


class Segment(Struct, frozen=True):
    words: tuple[Word, ...]
    assignments: tuple[str, ...] = ()
    fed: bool = False  # its standard input may come from a pipe, a file or a here-document


class Script(Struct):
    source: bytes
    segments: list[Segment] = []
    reads: list[Word] = []
    writes: list[Word] = []
    inputs: list[str] = []  # here-documents and here-strings
    inert: list[str] = []  # quoted text, in which nothing expands
    understood: bool = True  # False if anything is outside the simple grammar that can be judged
    garbled: bool = False  # bash may see other commands than `segments`
    too_involved: bool = False  # part of it was not looked at


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(command: str) -> Script:
    script = Script(command.encode(errors="replace"))
    if (root := _tree(script.source)) is None:
        return Script(script.source, understood=False, too_involved=True)
    script.garbled = root.has_error or bool(_SUSPECT.search(command))
    _walk(root, script, False, 0)
    script.understood &= not (script.garbled or script.too_involved)
    return script


def _tree(source: bytes) -> Node | None:
    if source.count(b"|") > MAX_PIPES:
        return None
    deadline = time.thread_time() + _MAX_PARSING_S

    def is_late(*_: object) -> bool:
        return time.thread_time() > deadline

    def read(start: int, _: object) -> bytes:
        """Small pieces, so that other threads get their turn."""
        return b"" if is_late() else source[start : start + 256]

    try:
        root = Parser(_language()).parse(read, progress_callback=is_late).root_node
    except ValueError:
        return None
    late, deadline = is_late(), math.inf  # Nodes go on reading their text through `read`.
    return None if late else root


def _walk(node: Node, script: Script, fed: bool, depth: int) -> None:
    if depth > MAX_DEPTH:
        script.too_involved = True
    elif node.type == "command":
        _command(node, script, fed, depth)
    elif node.type == "file_redirect":
        _redirect(node, script, depth)
    elif node.type not in _PUNCTUATION:
        # Other constructs are still searched, for the dangerous commands in them.
        script.understood &= node.type in _SEQUENCES or node.type in _SUBSTITUTIONS
        _note_input(node, script)
        children = _flattened(node)
        fed = fed or any(map(_feeds, children))
        for index, child in enumerate(children):
            _walk(child, script, fed or (node.type == "pipeline" and index > 0), depth + 1)
    elif node.type == "comment":
        script.inert.append(_text(node))
        script.garbled |= script.source[: node.start_byte][-1:] not in b" \t\n;"
    elif node.type == "!":
        script.garbled |= script.source[node.end_byte : node.end_byte + 1] != b" "


def _flattened(node: Node) -> list[Node]:
    """A chain of && nests to the left, however flat it looks."""
    later: list[Node] = []
    while node.type == "list" and node.children[0].type == "list":
        later += reversed(node.children[1:])
        node = node.children[0]
    return [*node.children, *reversed(later)]


def _note_input(node: Node, script: Script) -> None:
    if node.type == "herestring_redirect":
        script.inputs.append(_text(node.children[-1]).strip("\"'"))
    elif node.type == "heredoc_redirect":
        parts = {child.type: _text(child) for child in node.children}
        script.inputs.append(parts.get("heredoc_body", ""))
        if re.search(r"['\"\\]", parts.get("heredoc_start", "")):
            script.inert.append(script.inputs[-1])


def _feeds(node: Node) -> bool:
    return node.type.endswith("_redirect") and _text(node).lstrip("0123456789").startswith("<")


def _command(node: Node, script: Script, fed: bool, depth: int) -> None:
    words, assignments, end = [], [], None
    for child in node.children:
        # The grammar can split one word in two, and read on past the end of a line.
        if end is not None and not child.type.endswith("_redirect"):
            script.garbled |= not _GAP.fullmatch(script.source, end, child.start_byte)
        end = child.end_byte
        if child.type == "variable_assignment":
            assignments.append(_text(child))
            value = child.child_by_field_name("value")
            script.understood &= value is None or _word(value, script, depth).literal
            script.understood &= bool(re.match(r"[A-Za-z_][A-Za-z0-9_]*=", assignments[-1]))
        elif child.type.endswith("_redirect") or child.type == "subshell":
            script.understood &= child.type != "subshell"
            _walk(child, script, fed, depth + 1)
        else:
            words.append(_word(child, script, depth))
    script.segments.append(Segment(tuple(words), tuple(assignments), fed or any(map(_feeds, node.children))))


def _redirect(node: Node, script: Script, depth: int) -> None:
    operator = next((child.type for child in node.children if not child.is_named), "")
    targets = [_word(child, script, depth) for child in node.children_by_field_name("destination")]
    script.garbled |= not re.match(r"\d*[<>&|]+[ \t]*[^\s#<>&|]", _text(node))
    duplicates = operator in (">&", "<&", ">&-", "<&-")
    # Bash expands any other word here a second time, quoted or not.
    script.garbled |= duplicates and not (targets and re.fullmatch("[0-9]", targets[0].text))
    if len(targets) != 1:
        # The grammar takes the arguments that follow a redirect for more of its targets.
        script.understood = False
        if script.segments:
            last = script.segments.pop()
            script.segments.append(Segment((*last.words, *targets[1:]), last.assignments, last.fed))
    for target in targets[:1]:
        if target.text not in _SINKS and not (duplicates and target.text.isdigit()):
            (script.reads if operator == "<" else script.writes).append(target)


def _word(node: Node, script: Script, depth: int) -> Word:
    text = _text(node)
    if node.type in ("word", "number") and not node.children:
        bare = re.sub(r"\\.", "", text, flags=re.DOTALL)
        script.garbled |= bool(re.search(r"\s", bare))
        script.understood &= not re.search(r"[$`]", bare)
        # A tilde inside a word expands only after = or :, so HEAD~1 is what it seems.
        if re.search(r"[$`{}\s]|[=:]~|^~[^/]", bare):
            return Word(text, literal=False)
        return Word(re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL), glob=bool(re.search(r"[*?\[]", bare)))
    if node.type == "raw_string":
        script.inert.append(text)
        return Word(text[1:-1])
    if node.type == "string" and not re.search(r"`|\$(?![\"|) ])", re.sub(r"\\.", "_", text, flags=re.DOTALL)):
        script.inert.append(text)
        return Word(re.sub(r'\\([$`"\\])', r"\1", text[1:-1].replace("\\\n", "")))
    if node.type in _SUBSTITUTIONS:
        _walk(node, script, False, depth + 1)
        return Word(text, literal=False, substituted=node.type == "command_substitution")
    if node.type == "string_content":
        script.understood &= not re.search(r"`|\$[({\[]", text)
        return Word(text, literal="$" not in text)
    if node.type in ("concatenation", "command_name", "string"):
        children = [child for child in node.children if child.type != '"']
        parts = [_word(child, script, depth) for child in children]
        literal = all(part.literal for part in parts) and node.type != "string"
        substituted = not literal and all(part.literal or part.substituted for part in parts)
        script.garbled |= node.type != "string" and "".join(map(_text, children)) != text
        return Word("".join(part.text for part in parts), literal, any(part.glob for part in parts), substituted)
    if node.type != "simple_expansion":
        _walk(node, script, False, depth + 1)
    return Word(text, literal=False)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
