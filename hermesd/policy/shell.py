"""Parses a command line into the simple commands and redirects that it would carry out."""

import re
from functools import cache

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, Node, Parser

MAX_COMMAND_CHARS = 100_000
_MAX_DEPTH = 40

_SEQUENCES = frozenset({"program", "list", "pipeline", "subshell", "negated_command", "redirected_statement"})
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution"})
_PUNCTUATION = frozenset({"&&", "||", ";", "|", "|&", "(", ")", "!", "$(", "`", "<(", ">(", "comment"})
# The grammar and bash disagree about where words end around these, or the grammar skips them.
_SUSPECT = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\xa0\u2000-\u200f\u2028-\u202f\u2060\u3000\ufeff]|\S\\\n|(?<![^\s])\\\s(?<!\n)"
)


class Word(Struct, frozen=True):
    text: str  # without quotes; as written where it is not literal
    literal: bool = True  # False if a variable or a substitution decides the value
    glob: bool = False
    substituted: bool = False  # only the output of commands, which are judged on their own, makes it vary


class Segment(Struct, frozen=True):
    words: tuple[Word, ...]
    assignments: tuple[str, ...] = ()
    fed: bool = False  # its standard input comes from a pipe, a file or a here-document


class Script(Struct):
    segments: list[Segment] = []
    reads: list[Word] = []
    writes: list[Word] = []
    understood: bool = True  # False if anything is outside the simple grammar that can be judged


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(command: str) -> Script:
    root = Parser(_language()).parse(command.encode()).root_node
    script = Script(understood=not root.has_error and not _SUSPECT.search(command))
    _walk(root, script, False, 0)
    return script


def _walk(node: Node, script: Script, fed: bool, depth: float) -> None:
    if depth > _MAX_DEPTH:
        script.understood = False
    elif node.type == "command":
        _command(node, script, fed, depth)
    elif node.type == "file_redirect":
        _redirect(node, script, depth)
    elif node.type not in _PUNCTUATION:
        # Other constructs are still searched, for the dangerous commands in them.
        script.understood &= node.type in _SEQUENCES or node.type in _SUBSTITUTIONS
        fed = fed or any(map(_feeds, node.children))
        for index, child in enumerate(node.children):
            # A chain of && nests to the left, however flat it looks.
            deeper = depth + (0.25 if node.type == "list" else 1)
            _walk(child, script, fed or (node.type == "pipeline" and index > 0), deeper)


def _feeds(node: Node) -> bool:
    return node.type.endswith("_redirect") and _text(node).lstrip("0123456789").startswith("<")


def _command(node: Node, script: Script, fed: bool, depth: float) -> None:
    words, assignments = [], []
    for child in node.children:
        if child.type == "variable_assignment":
            assignments.append(_text(child))
            value = child.child_by_field_name("value")
            script.understood &= value is None or _word(value, script, depth).literal
        elif child.type.endswith("_redirect") or child.type == "subshell":
            script.understood &= child.type != "subshell"
            _walk(child, script, fed, depth + 1)
        else:
            words.append(_word(child, script, depth))
    script.segments.append(Segment(tuple(words), tuple(assignments), fed or any(map(_feeds, node.children))))


def _redirect(node: Node, script: Script, depth: float) -> None:
    operator = next((child.type for child in node.children if not child.is_named), "")
    targets = [_word(child, script, depth) for child in node.children_by_field_name("destination")]
    if len(targets) != 1:
        # The grammar takes the arguments that follow a redirect for more of its targets.
        script.understood = False
        if script.segments:
            last = script.segments.pop()
            script.segments.append(Segment((*last.words, *targets[1:]), last.assignments, last.fed))
    for target in targets[:1]:
        if target.text != "/dev/null" and not (operator in (">&", "<&") and target.text.isdigit()):
            (script.reads if operator == "<" else script.writes).append(target)


def _word(node: Node, script: Script, depth: float) -> Word:
    text = _text(node)
    if node.type in ("word", "number") and not node.children:
        bare = re.sub(r"\\.", "", text, flags=re.DOTALL)
        if re.search(r"[$`{}\s]|.~|^~[^/]", bare):
            script.understood &= not re.search(r"[$`\s]", bare)
            # A tilde inside a word expands only after = or :, so HEAD~1 is what it seems.
            if re.search(r"[$`{}\s]|[=:]~|^~[^/]", bare):
                return Word(text, literal=False)
        return Word(re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL), glob=bool(re.search(r"[*?\[]", bare)))
    if node.type == "raw_string":
        return Word(text[1:-1])
    if node.type == "string" and not re.search(r"`|\$(?!\"$)", re.sub(r"\\.", "", text, flags=re.DOTALL)):
        return Word(re.sub(r'\\([$`"\\])', r"\1", text[1:-1].replace("\\\n", "")))
    if node.type in _SUBSTITUTIONS:
        _walk(node, script, False, depth + 1)
        return Word(text, literal=False, substituted=node.type == "command_substitution")
    if node.type == "string_content":
        script.understood &= not re.search(r"`|\$[({\[]", text)
        return Word(text, literal="$" not in text)
    if node.type in ("concatenation", "command_name", "string") and depth < _MAX_DEPTH:
        parts = [_word(child, script, depth + 1) for child in node.children if child.type != '"']
        literal = all(part.literal for part in parts) and node.type != "string"
        substituted = not literal and all(part.literal or part.substituted for part in parts)
        return Word("".join(part.text for part in parts), literal, any(part.glob for part in parts), substituted)
    if node.type != "simple_expansion":
        _walk(node, script, False, depth + 1)
    return Word(text, literal=False)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
