"""Reads config.toml, however an editor has saved it."""

import codecs
from pathlib import Path

from hermesd.core.config import Config, parse_config
from hermesd.core.errors import InvalidInput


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
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def load_config(home: Path) -> Config:
    return parse_config(config_text(home), str(config_path(home)))
