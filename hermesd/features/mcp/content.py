"""From MCP's content blocks to text and images."""

import base64
import re
from collections.abc import Iterable, Sequence

import mcp_types as types
import msgspec

from hermesd.agent import Outcome
from hermesd.core.entries import Image, Part, Text
from hermesd.core.text import clip, one_line
from hermesd.tools.read_file import image_type
from hermesd.workspace.content import Content

# A provider refuses a whole request for one image that it cannot take, and the image would be in every later one.
MAX_IMAGES = 8
MAX_IMAGE_CHARS = 5 * 1024 * 1024
_MAX_PROMPT_CHARS = 100_000

Contents = types.TextResourceContents | types.BlobResourceContents


def of_result(result: types.CallToolResult) -> Outcome:
    parts = [part_of(block) for block in result.content]
    if result.structured_content is not None and not any(isinstance(b, types.TextContent) for b in result.content):
        parts.append(Text(msgspec.json.encode(result.structured_content).decode()))
    return _outcome(parts, ok=not result.is_error)


def of_resources(contents: Iterable[Contents]) -> Outcome:
    return _outcome([_resource(item) for item in contents], ok=True)


def of_listing(fixed: Sequence[types.Resource], templates: Sequence[types.ResourceTemplate]) -> Outcome:
    rows = [_row(item.uri, item) for item in fixed] + [_row(f"{t.uri_template} (a template)", t) for t in templates]
    return Outcome("\n".join(rows) or "There are no resources.")


def of_prompt(messages: Sequence[types.PromptMessage]) -> list[Part]:
    """Converts a prompt. All of it joins the user's message, so the speakers are named where there are two."""
    dialogue = any(message.role == "assistant" for message in messages)
    parts: list[Part] = []
    for message in messages:
        part = part_of(message.content)
        if isinstance(part, Text):
            part = Text(clip(f"[{message.role}]\n{part.text}" if dialogue else part.text, _MAX_PROMPT_CHARS))
        parts.append(part)
    return parts


def part_of(block: object) -> Text | Image:
    match block:
        case types.TextContent():
            return Text(block.text)
        case types.ImageContent():
            return _binary(block.data, block.mime_type)
        case types.EmbeddedResource():
            return _resource(block.resource)
        case types.ResourceLink():
            return Text(f"[Resource] {_row(block.uri, block)}")
    return Text(f"[Left out: {getattr(block, 'type', 'content')}, which the model cannot take.]")


def _resource(item: Contents) -> Text | Image:
    part = Text(item.text) if isinstance(item, types.TextResourceContents) else _binary(item.blob, item.mime_type)
    return Text(f"[{item.uri}]\n{part.text}") if isinstance(part, Text) else part


def _binary(encoded: str, claimed: str | None) -> Text | Image:
    """Decodes base64. The first bytes say what it is, since servers often name the wrong type."""
    try:
        data = base64.b64decode("".join(encoded.rpartition(",")[2].split()), validate=True)
    except ValueError:
        return Text("[Left out: data that is not valid base64.]")
    kind = image_type(data)
    if kind and len(encoded) <= MAX_IMAGE_CHARS:
        return Image(kind, base64.b64encode(data).decode())
    if not kind and re.search("^text/|json|xml", claimed or "") and (text := Content.decode(data).text) is not None:
        return Text(text)
    why = "is too large" if kind else "the model cannot take"
    return Text(f"[Left out: {len(data):,} bytes of {kind or claimed or 'binary data'}, which {why}.]")


def _outcome(parts: Sequence[Text | Image], *, ok: bool) -> Outcome:
    images: list[Image] = []
    lines = []
    for part in parts:
        if isinstance(part, Text):
            lines.append(part.text)
        elif len(images) < MAX_IMAGES:
            images.append(part)
            lines.append(f"[Image {len(images)}]")
        else:
            lines.append(f"[Left out: an image, since a result holds at most {MAX_IMAGES}.]")
    return Outcome("\n".join(lines).strip() or "The server's answer is empty.", ok, tuple(images))


def _row(uri: str, item: types.Resource | types.ResourceTemplate) -> str:
    return f"{uri}: {one_line(', '.join(filter(None, (item.name, item.mime_type, item.description))), 300)}"
