"""Turns Markdown, diffs and plain text into coloured lines. All that the chat shows passes through here."""

import os
import re
import shutil
from collections.abc import Iterable
from typing import ClassVar

import rich.theme
from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.cells import chop_cells
from rich.color import ColorSystem
from rich.console import COLOR_SYSTEMS, Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from hermesd.chat.diffs import diff_rows
from hermesd.chat.text import escaped
from hermesd.chat.themes import Theme

# With HTML on, rich would drop the `<T>` of `List<T>`.
_PARSER = MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"])
_MARKDOWN_ROLES = {
    "heading": ("h1", "h2", "h3", "h4", "h5", "h6", "table.header"),
    "code": ("code",),
    "link": ("link", "link_url"),
    "accent": ("item.bullet", "item.number"),
    "muted": ("block_quote", "hr", "table.border"),
}


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar = {}


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        syntax = Syntax(code, self.lexer_name, theme=self.theme, word_wrap=True, background_color="default")
        yield Padding(syntax, (0, 0, 0, 2))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, text: str, syntax: str) -> None:
        super().__init__("", code_theme=syntax, hyperlinks=False)  # A link shows where it leads.
        self.parsed = _PARSER.parse(text)
        for token in self.parsed:
            _keep_as_written(token.children or [])


def _keep_as_written(tokens: list[Token]) -> None:
    """Keeps the line breaks, and the marks of emphasis that belong to code: `__init__`, `a*b*c` or `src/*.py`."""
    opened = []
    for at, token in enumerate(tokens):
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.type in ("em_open", "strong_open"):
            opened.append(at)
        elif token.type in ("em_close", "strong_close"):
            start = opened.pop()
            before, inside = tokens[start - 1].content if start else "", tokens[start + 1].content
            is_code = re.search(r"[\w/]\Z", before, re.ASCII) or (token.markup == "*" and inside.startswith((".", "/")))
            if is_code or token.markup.startswith("_"):
                for mark in (tokens[start], token):
                    mark.type, mark.tag, mark.nesting, mark.content = "text", "", 0, mark.markup


def finished_blocks(text: str) -> int:
    """Measures the part of a streaming text that nothing still to come can change."""
    whole = text[: text.rfind("\n") + 1]
    starts = [token.map[0] for token in _PARSER.parse(whole) if token.level == 0 and token.map]
    return sum(len(line) + 1 for line in whole.split("\n")[: starts[-1]]) if len(starts) > 1 else 0


class Renderer:
    def __init__(self, theme: Theme) -> None:
        self.colourless = bool(os.environ.get("NO_COLOR"))
        self._syntax = theme["syntax"]
        styles = {role: style for role, style in theme.items() if role != "syntax"}
        styles |= {f"markdown.{name}": theme[role] for role, names in _MARKDOWN_ROLES.items() for name in names}
        self._console = Console(theme=rich.theme.Theme(styles), force_terminal=True)
        self._colours = COLOR_SYSTEMS.get(self._console.color_system or "", ColorSystem.STANDARD)

    @property
    def width(self) -> int:
        """The columns to fill. The last stays free, since terminals differ on where the cursor goes after it."""
        return max(shutil.get_terminal_size().columns - 1, 20)

    def markdown(self, text: str) -> list[str]:
        rendered = "\n".join(self._lines(_Markdown(escaped(text), self._syntax))).strip("\n")
        return rendered.split("\n") if rendered else []

    def text(self, *pieces: tuple[str, str], indent: int = 0) -> list[str]:
        """Wraps pieces of text, each with its role in the theme."""
        return self._lines(Padding(_assembled(pieces), (0, 0, 0, indent)))

    def line(self, *pieces: tuple[str, str]) -> str:
        """Cuts such pieces to one line."""
        text = _assembled((piece[: self.width * 2].replace("\n", " "), role) for piece, role in pieces)
        text.no_wrap, text.overflow = True, "ellipsis"
        return "".join(self._lines(text))

    def diff(self, old: str | None, new: str, *, numbered: bool) -> list[str]:
        """Colours a diff. Long lines fold and are never cut, so that all of a change can be read."""
        lines: list[str] = []
        digits = len(str(max((old or "").count("\n"), new.count("\n")) + 1)) if numbered else 0
        for line_number, row in diff_rows(old, new):
            mark, number = row[0], line_number if numbered and line_number else ""
            if mark == "@":
                lines += [self.line((f"  {'⋮':>{digits + 2}}", "muted"))] if lines else []
                continue
            # Blanks at the end of a changed line may be the whole change.
            body = re.sub(" +$", lambda run: "·" * len(run[0]), row[1:].expandtabs(4)) if mark in "+-" else row[1:]
            role = {"+": "added", "-": "removed", "\\": "muted"}.get(mark, "none")
            for folded in chop_cells(body.expandtabs(4), self.width - digits - 5) or [""]:
                gutter = Segment(f"  {number:>{digits}} ", self._console.get_style("muted"))
                lines.append(self._coloured([gutter, Segment(f"{mark} {folded}", self._console.get_style(role))]))
                number = ""
        return lines

    def _lines(self, what: RenderableType) -> list[str]:
        rows = self._console.render_lines(what, self._console.options.update(width=self.width), pad=False)
        return [self._coloured(row) for row in rows]

    def _coloured(self, row: list[Segment]) -> str:
        while row and not row[-1].text.strip():
            row.pop()
        pieces = []
        for at, (text, style, _) in enumerate(row, 1):
            # Once more, since Markdown's `&#13;` has become a character by now.
            plain = escaped(text.rstrip(" ") if at == len(row) else text)
            style = style.without_color if style and self.colourless else style
            pieces.append(style.update_link().render(plain, color_system=self._colours) if style else plain)
        return "".join(pieces)


def _assembled(pieces: Iterable[tuple[str, str]]) -> Text:
    return Text.assemble(*((escaped(text), role) for text, role in pieces), tab_size=4)
