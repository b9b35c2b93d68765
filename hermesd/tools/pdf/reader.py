"""A program that prints a PDF's pages as lines of JSON. PDFium may crash or hang, so it never runs in the daemon."""

import base64
import contextlib
import json
import resource
import signal
import struct
import sys
import time
import zlib
from typing import Any

_TIMEOUT_S = 30
_ENOUGH_S = 10  # No further page is begun after this.
_MAX_MEMORY_BYTES = 2 * 2**30
_PICTURE_PIXELS = 1600  # on the longer side


def main(path: str, first: int, limit: int, room_chars: int) -> None:
    import pypdfium2

    signal.alarm(_TIMEOUT_S)  # It ends this process even inside the library, and even if the daemon has died.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # macOS refuses.
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    began = time.monotonic()
    try:
        document = pypdfium2.PdfDocument(path)
    except pypdfium2.PdfiumError as error:
        return _say(locked=error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY))
    _say(pages=len(document))
    for index in range(first - 1, min(first - 1 + limit, len(document))):
        try:
            page = document[index]
            text = page.get_textpage().get_text_bounded()
            images = sum(1 for _ in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
        except pypdfium2.PdfiumError:
            _say(damaged=True)
            continue
        # PDFium marks a hyphen at the end of a line with \x02, and joins the lines.
        text = text.replace("\r\n", "\n").replace("\x02", "-\n").replace("\0", "").strip()
        picture = _picture(page) if 1 in (limit, len(document)) and (images or not text) else ""
        _say(text=text[:room_chars], chars=len(text), images=images, picture=picture)
        page.close()
        if (room_chars := room_chars - len(text)) <= 0 or time.monotonic() - began > _ENOUGH_S:
            break
    return None


def _say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _picture(page: Any) -> str:
    """Renders a page as a grey PNG, in base64."""
    bitmap = page.render(scale=_PICTURE_PIXELS / max(page.get_size()), grayscale=True)
    pixels, width = bytes(bitmap.buffer), bitmap.width
    rows = b"".join(b"\0" + pixels[at : at + width] for at in range(0, len(pixels), bitmap.stride))
    chunks = b"IHDR" + struct.pack(">IIB4x", width, bitmap.height, 8), b"IDAT" + zlib.compress(rows), b"IEND"
    body = b"".join(struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + body).decode()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
