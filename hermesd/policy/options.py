"""Splits a program's arguments into options and operands, as getopt does."""

from collections.abc import Sequence

from msgspec import Struct


class Option(Struct, frozen=True):
    name: str  # with its dashes
    value: str | None
    at: int  # the position of the argument that holds its value, or else of the option


class Arguments(Struct):
    options: list[Option] = []
    positions: list[int] = []  # of the operands
    operands: list[str] = []
    end: int | None = None  # the position of `--`
    sure: bool = True  # False if it is unclear which arguments are the options' values

    @property
    def names(self) -> set[str]:
        return {option.name for option in self.options}

    def has(self, names: str) -> bool:
        """Whether any of these options is given, in full or abbreviated."""
        wanted = names.split()
        return any(full == name or (name[1] == "-" and full.startswith(name)) for name in self.names for full in wanted)

    def values(self, names: str) -> list[str]:
        return [option.value or "" for option in self.options if option.name in names.split()]


def split(arguments: Sequence[str], valued: str = "") -> Arguments:
    """Splits the arguments. `valued` names the options that take a value, with spaces between."""
    found, takers, taken = Arguments(), valued.split(), -1
    for at, argument in enumerate(arguments):
        if at == taken:
            continue
        if found.end is not None or argument == "-" or not argument.startswith("-"):
            found.positions.append(at)
            found.operands.append(argument)
            continue
        if argument == "--":
            found.end = at
            continue
        value: str | None
        if argument.startswith("--"):
            name, equals, value = argument.partition("=")
            value = value if equals else None
            found.sure &= bool(equals) or name in takers or not any(taker.startswith(name) for taker in takers)
        else:
            last = next((n for n, letter in enumerate(argument) if f"-{letter}" in takers), len(argument) - 1)
            found.options += [Option(f"-{letter}", None, at) for letter in dict.fromkeys(argument[1:last])]
            name, value = f"-{argument[last]}", argument[last + 1 :] or None
        if value is None and name in takers:
            taken = at + 1
            found.sure &= taken < len(arguments)
            value = arguments[taken] if taken < len(arguments) else ""
        found.options.append(Option(name, value, max(at, taken)))
    return found
