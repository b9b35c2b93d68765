"""The state directory, for the commands that read or edit files in it."""

from pathlib import Path

from hermesd.relay.places import state_directory


def home() -> Path:
    return Path(state_directory())
