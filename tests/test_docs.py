"""The manual keeps up with the public surface."""

import re
import tomllib
from pathlib import Path

from msgspec import inspect

from hermesd.cli.main import cli
from hermesd.core.config import Config, parse_config
from tests.support.installed import COMMANDS, LISTINGS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("protocol/*.md"))}
REFERENCE = PAGES[ROOT / "docs/reference.md"]


def config_examples():
    """Yield the page and text of each TOML block, unless its first line is a comment that names another file."""
    for page, text in PAGES.items():
        for block in re.findall(r"^ *```toml\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
            if not re.match(r" *# \S+(?<!config)\.toml\b", block):
                yield page.name, block


def config_keys(shape, path=()):
    """Yield the path of each key that the config takes. `*` stands for a name that the user chooses."""
    if isinstance(shape, inspect.StructType):
        for field in shape.fields:
            yield (*path, field.name)
            yield from config_keys(field.type, (*path, field.name))
    elif isinstance(shape, inspect.DictType):
        yield from config_keys(shape.value_type, (*path, "*"))
    elif isinstance(shape, inspect.UnionType):
        for member in shape.types:
            yield from config_keys(member, path)


def sets_key(table, path):
    if not path:
        return True
    return any(sets_key(value, path[1:]) for name, value in table.items() if path[0] in (name, "*"))


def test_every_config_example_loads():
    for page, block in config_examples():
        assert isinstance(parse_config(block, page), Config)


def test_every_config_key_is_in_an_example():
    tables = [tomllib.loads(block) for _, block in config_examples()]
    keys = config_keys(inspect.type_info(Config))
    assert [".".join(key) for key in keys if not any(sets_key(table, key) for table in tables)] == []


def test_every_command_and_tool_is_in_the_reference():
    assert [
        name for name in (*cli.list_commands(None), *(f"/{x}" for x in COMMANDS)) if f"`{name}" not in REFERENCE
    ] == []
    for listing in LISTINGS:
        listed = " ".join(re.findall(rf"\b{listing.spec.name}\((.*?)\)", REFERENCE))
        assert set(re.findall(r"\w+", listed)) == set(listing.spec.parameters["properties"]), listing.spec.name


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], (
                anchor
            )
