"""The manual keeps up with the public surface."""

import re
from pathlib import Path

from msgspec import inspect

from hermesd.agent.commands import COMMANDS
from hermesd.cli.main import cli
from hermesd.core.config import Config
from hermesd.tools.registry import builtin

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("protocol/*.md"))}
REFERENCE = PAGES[ROOT / "docs/reference.md"]


def keys_of(shape):
    for field in getattr(shape, "fields", ()):
        yield field.name
        yield from keys_of(field.type)
    for inner in (*getattr(shape, "types", ()), *filter(None, [getattr(shape, "value_type", None)])):
        yield from keys_of(inner)


def test_every_config_key_is_described():
    assert set(keys_of(inspect.type_info(Config))) - set(re.findall(r"\w+", " ".join(PAGES.values()))) == set()


def test_every_command_and_tool_is_in_the_reference():
    assert [
        name for name in (*cli.list_commands(None), *(f"/{x}" for x in COMMANDS)) if f"`{name}" not in REFERENCE
    ] == []
    for listing in builtin():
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
