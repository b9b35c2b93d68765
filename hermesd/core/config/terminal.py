"""`[terminal]`: where commands run."""

from msgspec import Struct


class TerminalConfig(Struct, frozen=True):
    pass
