"""Finds the state directory and the files that ship with hermesd, and reads config.toml."""

import json
from pathlib import Path
from typing import Literal

from hermesd.core.config import Config, parse_config
from hermesd.core.errors import InvalidInput
from hermesd.relay.places import state_directory


def bundled(name: Literal["skills", "neovim", "vscode", "zed"]) -> Path:
    """Returns a folder that ships with hermesd. It is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    if (package / "bundled").is_dir():
        return package / "bundled" / name
    return package.parent / (name if name == "skills" else f"editors/{name}")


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
