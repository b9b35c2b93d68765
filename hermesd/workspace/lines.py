"""Lines as editors count them: only LF, CRLF and CR end one, never a form feed or U+2028."""

import re

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def split(text: str) -> list[str]:
    """Each line with its ending."""
    if "\r" in text:
        return _LINE.findall(text)
    *whole, last = text.split("\n")
    lines = [line + "\n" for line in whole]
    return [*lines, last] if last else lines


def to_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def usual_ending(text: str) -> str:
    both = text.count("\r\n")
    counts = {"\n": text.count("\n") - both, "\r\n": both, "\r": text.count("\r") - both}
    return max(counts, key=counts.__getitem__)
