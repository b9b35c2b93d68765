"""Content blocks, to and from our own parts."""

import base64
import binascii
from collections.abc import Sequence
from typing import Any

from acp import schema

from hermesd.acp.wire import Json
from hermesd.core.entries import Diff, Image, Part, Resource, Text
from hermesd.core.errors import InvalidInput
from hermesd.workspace.content import Content

MAX_IMAGE_BYTES = 20 * 1024 * 1024
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def parts_of(blocks: Sequence[Any]) -> list[Part]:
    return [_part(block) for block in blocks]


def _part(block: Any) -> Part:
    if isinstance(block, schema.TextContentBlock):
        return Text(block.text)
    if isinstance(block, schema.ImageContentBlock):
        return _image(block.mime_type, block.data)
    if isinstance(block, schema.ResourceContentBlock):
        return Resource(block.uri)
    if not isinstance(block, schema.EmbeddedResourceContentBlock):
        raise InvalidInput(f"A prompt cannot hold {block.type}. Send text, images or resources.")
    resource = block.resource
    if isinstance(resource, schema.TextResourceContents):
        return Resource(resource.uri, resource.text)
    if resource.mime_type in _IMAGE_TYPES:
        return _image(resource.mime_type, resource.blob)
    return Resource(resource.uri, Content.decode(_decoded(resource.blob)).text)


def _image(media_type: str, data: str) -> Image:
    media_type = media_type.lower().replace("/jpg", "/jpeg")
    if media_type not in _IMAGE_TYPES:
        raise InvalidInput(f"Models cannot read {media_type}. Send a PNG, JPEG, GIF or WebP image.")
    decoded = _decoded(data.rpartition(",")[2])
    if not 0 < len(decoded) <= MAX_IMAGE_BYTES:
        raise InvalidInput(f"An image must not be empty, or over {MAX_IMAGE_BYTES // 2**20} MiB.")
    return Image(media_type, base64.b64encode(decoded).decode())


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except (binascii.Error, ValueError):
        raise InvalidInput("An attachment's data is not valid base64.") from None


def block_of(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image", "mimeType": part.media_type, "data": part.data}
    if part.text is None:
        return {"type": "resource_link", "uri": part.uri, "name": part.uri.rpartition("/")[2]}
    return {"type": "resource", "resource": {"uri": part.uri, "text": part.text}}


def call_content(diffs: Sequence[Diff], texts: Sequence[str]) -> list[Json]:
    """Diffs come first: some clients show one only there."""
    return [
        *({"type": "diff", "path": d.path, "oldText": d.old_text, "newText": d.new_text} for d in diffs),
        *({"type": "content", "content": {"type": "text", "text": text}} for text in texts if text),
    ]
