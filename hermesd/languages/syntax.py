"""Syntax checks that need no server."""

import json
import re
import symtable
import sys
import tomllib
import warnings
from pathlib import Path

from hermesd.languages.problems import Problem, Report

# Python's parser holds the interpreter's lock, so a larger file would stall the event loop.
MAX_CHECKED_CHARS = 250_000
_WITH_COMMENTS = re.compile(r"(?:^|/)(?:[jt]sconfig[^/]*|\.eslintrc|\.?devcontainer|\.(?:vscode|zed)/[^/]*)\.json$")
_LANGUAGES = {".json": "JSON", ".toml": "TOML", ".yaml": "YAML", ".yml": "YAML", ".py": "Python", ".pyi": "Python"}
_LANGUAGES[".ipynb"] = "JSON"


def can_check(path: Path) -> bool:
    return path.suffix.lower() in _LANGUAGES and not _WITH_COMMENTS.search(str(path))


def check(path: Path, before: str | None, after: str, quote: bool = True) -> Report:
    """Reports a new syntax error. Without `quote` it has no message, since that may hold text of the file."""
    language = _LANGUAGES[path.suffix.lower()]
    version = f" {sys.version_info.major}.{sys.version_info.minor}" if language == "Python" else ""
    checker = f"{language}{version} syntax"
    if len(after) > MAX_CHECKED_CHARS:
        return Report(checker, unknown="the file is too large")
    try:
        error = _first_error(language, after)
        # Parsers stop at the first error. It may also be a dialect: JSON with comments, a template, a newer Python.
        if error and before and before.strip() and _first_error(language, before):
            return Report(checker, unknown="the file did not parse before the edit either")
    except (RecursionError, MemoryError):
        return Report(checker, unknown="the file is nested too deeply")
    return Report(checker, (Problem(error[0], error[1] if quote else "invalid syntax", checker),) if error else ())


def _first_error(language: str, text: str) -> tuple[int, str] | None:
    if language == "YAML":
        return _yaml_error(text)
    try:
        if language == "Python":
            with warnings.catch_warnings(action="ignore"):
                symtable.symtable(text, "<edit>", "exec")
        else:
            (json.loads if language == "JSON" else tomllib.loads)(text)
    except (SyntaxError, json.JSONDecodeError) as error:
        return error.lineno or 1, error.msg
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        return int(line[1]) if line else text.count("\n") + 1, str(error).partition(" (at ")[0]
    return None


def _yaml_error(text: str) -> tuple[int, str] | None:
    import yaml

    try:
        # Parsing alone: it builds nothing, so a project's own tags are no error.
        for _ in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            pass
    except yaml.MarkedYAMLError as error:
        return error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or "invalid YAML"
    except yaml.YAMLError as error:
        return 1, str(error).split("\n")[0]
    return None
