"""Finds the state directory, and reads its config.toml however an editor has saved it."""

import json
from pathlib import Path

from hermesd.core.config import Config, parse_config
from hermesd.core.errors import InvalidInput
from hermesd.relay.places import state_directory


def home() -> Path:
    return Path(state_directory())


def config_path(home: Path) -> Path:
    return home / "config.toml"


def config_text(home: Path) -> str:
    path = config_path(home)
    if not path.exists():
        return ""
    if not path.is_file():
        raise InvalidInput(f"{path} must be a regular file.")
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))  # It goes by the byte order mark.
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def load_config(home: Path) -> Config:
    return parse_config(config_text(home), str(config_path(home)))
