"""`[web]`."""

from msgspec import Struct


class WebConfig(Struct, frozen=True):
    pass
