"""Recognises the sed, awk and jq scripts that only print what they are given."""

import re

_BRACKET = r"\[\^?+\]?+(?:\[:\w+:\]|[^\[\]\n]|\[(?![:.=]))*+\]"


def _until(mark: str, *, brackets: bool = True) -> str:
    """The text up to a delimiter, and that delimiter."""
    piece = rf"{_BRACKET}|[^\\\[\n{mark}]" if brackets else rf"[^\\\n{mark}]"
    return rf"(?:\\.|{piece})*+[{mark}]"


_ADDRESS = rf"(?:[+~]?\d+(?:~\d+)?|\$|/{_until('/')}I?)"
_SUBSTITUTE = "|".join(f"s[{mark}]{_until(mark)}{_until(mark, brackets=False)}" for mark in "/|#@,:!%")
_ACTION = rf"(?:{_SUBSTITUTE})[gpiImM\d]*|y/(?:{_until('/', brackets=False)}){{2}}|[pPdDnNgGhHxlz=}}]|[qQ]\d*|[:btT]\w*"
# Without r and R, which read another file, w and W, which write one, and e, which runs a command.
_SED = rf"(?:[\s;]*+(?:{_ADDRESS}(?: *, *{_ADDRESS})?)? *!? *(?:\{{|(?:{_ACTION}) *(?=[;\n}}]|\Z)))*+[\s;]*"
_AWK_REACHES_OUT = r"\bsystem[\s\\]*\(|getline|ENVIRON|ARGV|SYMTAB|PROCINFO|@[\s\\]*(load|include|[\w:]+[\s\\]*\()"
_STRING = r'"(?:\\.|[^"\\])*+"'
_PRINT = rf'print(?:{_STRING}|\((?:{_STRING}|[^"/#()])*+\)|[^"/#;}}>|])*+'


def sed_only_prints(script: str) -> bool:
    return bool(re.fullmatch(_SED, script))


def awk_only_prints(script: str) -> bool:
    """Whether an awk script is free of redirects and commands. A > or | after a slash in a `print` counts as one."""
    last = max(script.rfind(">"), script.rfind("|"))
    starts = [found.start() for found in re.finditer("print", script)]
    if len(starts) > 100 or re.search(_AWK_REACHES_OUT, script):
        return False
    ends = (found.end() for start in starts if (found := re.compile(_PRINT).match(script, start)))
    return all(end > last or script[end] in ";}" for end in ends)


def jq_only_prints(script: str) -> bool:
    return not re.search(r"(?<![\w.])(env|ENV|import|include|modulemeta)\b", script)
