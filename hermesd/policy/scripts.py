"""Recognises the sed, awk and jq scripts that only print what they are given."""

import re

from hermesd.policy.options import Arguments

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
_JQ_REACHES_OUT = r"(?<![\w.])(env|ENV|import|include|modulemeta)\b"
_STRING = r'"(?:\\.|[^"\\])*+"'
_PRINT = rf'print(?:{_STRING}|\((?:{_STRING}|[^"/#()])*+\)|[^"/#;}}>|])*+'


def only_prints(program: str, given: Arguments) -> bool:
    """Whether sed, awk or jq only prints, with the script and the options in these arguments."""
    if program == "jq":
        return not any(re.search(_JQ_REACHES_OUT, script) for script in given.operands)
    # Some versions take no option after the first operand, and would read that operand as the script.
    if given.positions and any(option.at > given.positions[0] for option in given.options):
        return False
    if program != "sed":
        return given.names <= {"-F", "-v"} and all(map(_awk_only_prints, given.operands[:1]))
    known = given.names <= {"-n", "-e", "-E", "-r", "-s", "-u", "-z", "--quiet", "--expression", "--regexp-extended"}
    return known and bool(re.fullmatch(_SED, "\n".join(given.values("-e --expression") or given.operands[:1])))


def _awk_only_prints(script: str) -> bool:
    """Whether an awk script is free of redirects and commands. A > or | after a slash in a `print` counts as one."""
    last = max(script.rfind(">"), script.rfind("|"))
    starts = [found.start() for found in re.finditer("print", script)]
    if len(starts) > 100 or re.search(_AWK_REACHES_OUT, script):
        return False
    ends = (found.end() for start in starts if (found := re.compile(_PRINT).match(script, start)))
    return all(end > last or script[end] in ";}" for end in ends)
