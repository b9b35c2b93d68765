import base64
import re
import signal
import struct

import psutil
import pytest

from tests.support.installation import eventually, is_alive
from tests.support.model import call
from tests.workspace.scenes import put, turn

SCAN = b"q 500 0 0 700 50 50 cm BI /W 2 /H 2 /BPC 8 /CS /G /F /AHx ID 00FFFF00> EI Q"
ENDLESS = b"/F0 Do"
LOCK = b"/ID [(a) (a)] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O (%b) /U (%b) >>" % (b"o" * 32, b"u" * 32)


def text(*lines):
    return b"BT /T 4 Tf 5 TL 20 780 Td %b ET" % b" ".join(b"(%b) '" % line.encode("cp1252") for line in lines)


def pdf(*pages, trailer=b"", padding=0):
    """A PDF with these content streams. Its form F0 draws F1 twenty times, and so on, which never ends."""

    def stream(data, keys=b""):
        return b"<< %b /Length %d >> stream\n%b\nendstream" % (keys, len(data), data)

    forms = [stream(b"/F%d Do " % (n + 1) * 20, b"/Subtype /Form /BBox [0 0 9 9] /Resources 3 0 R") for n in range(9)]
    font = b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>"
    kids = b" ".join(b"%d 0 R" % (13 + 2 * n) for n in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%b] /Count %d /MediaBox [0 0 600 800] >>" % (kids, len(pages)),
        b"<< /Font << /T %b >> /XObject << %b >> >>" % (font, b" ".join(b"/F%d %d 0 R" % (n, n + 4) for n in range(9))),
        *forms,
    ]
    for page in pages:
        objects += [
            b"<< /Type /Page /Parent 2 0 R /Resources 3 0 R /Contents %d 0 R >>" % (len(objects) + 2),
            stream(page),
        ]
    data, table = b"%PDF-1.4\n%\xff\0" + b" " * padding + b"\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    size = len(objects) + 1
    ending = b"xref\n0 %d\n%btrailer << /Size %d /Root 1 0 R %b >>\nstartxref\n%d\n%%%%EOF\n"
    return data + ending % (size, table, size, trailer, len(data))


def read(path, **more):
    return call("read_file", path=path, **more)


def test_pages_are_read_by_offset_and_limit(hermesd, model, project):
    data = pdf(text("Café one", "well-", "known"), text("Two"), text("Three"))
    put(project, {"a b.PDF": data, "download": data, "huge.pdf": pdf(text("Big"), padding=40 * 2**20)})
    reads = [read("a b.PDF"), read("download", offset=2, limit=1), read("a b.PDF", offset=4), read("huge.pdf")]
    turn(hermesd.editor(), model, reads)
    assert model.requests[-1].results == [
        "[Page 1]\nCafé one\nwell-\nknown\n[Page 2]\nTwo\n[Page 3]\nThree\n[Pages 1-3 of 3.]",
        "[Page 2]\nTwo\n[Pages 2-2 of 3. Continue with offset=3.]",
        "offset is 4, but this PDF has only 3 pages.",
        "[Page 1]\nBig\n[Pages 1-1 of 1.]",
    ]


def test_following_the_offsets_gives_every_line_once(hermesd, model, project):
    pages = [[f"page {p} line {n} " + "word " * 20 for n in range(40)] for p in range(30)]
    put(project, {"a.pdf": pdf(*(text(*lines) for lines in pages))})
    editor, offset, seen = hermesd.editor(), ["1"], []
    while offset:
        result = turn(editor, model, read("a.pdf", offset=int(offset[0])))
        seen += [row.strip() for row in result.splitlines() if not row.startswith("[")]
        offset = re.findall(r"Continue with offset=(\d+)", result)
    assert seen == [line.strip() for lines in pages for line in lines] and len(model.requests) > 4


def test_a_page_that_cannot_fit_says_so(hermesd, model, project):
    hermesd.configure(providers={"test": {"context_window": 16_000}})
    put(project, {"a.pdf": pdf(text(*(f"{n} " + "word " * 30 for n in range(140))), text("Next"))})
    result = turn(hermesd.editor(), model, read("a.pdf"))
    assert "do not fit" in result and result.endswith("Continue with offset=2.]")


def test_a_scan_is_named_and_can_be_looked_at(hermesd, model, project):
    put(project, {"a.pdf": pdf(text("Caption") + b" " + SCAN, SCAN)})
    result = turn(editor := hermesd.editor(), model, read("a.pdf"))
    assert "also has 1 image" in result and "may be a scan. To see it, read it alone, with offset=2" in result
    assert "image/png" not in model.requests[-1].text
    turn(editor, model, read("a.pdf", offset=2, limit=1))
    picture = base64.b64decode(re.search(r"image/png;base64,([^\"]+)", model.requests[-1].text)[1])
    assert struct.unpack(">II", picture[16:24]) == (1200, 1600)


def test_what_cannot_be_read_says_why(hermesd, model, project):
    files = {"locked.pdf": pdf(text("A"), trailer=LOCK), "cut.pdf": pdf(text("A"))[:200], "page.pdf": "<html>404"}
    put(project, files)
    turn(hermesd.editor(), model, [*map(read, files), read("missing.pdf"), call("search_files", pattern="A")])
    wanted = "needs a password", "damaged", "1\t<html>404", "does not exist", "PDFs are not searched"
    assert [words in result for words, result in zip(wanted, model.requests[-1].results, strict=True)] == [True] * 5


@pytest.mark.parametrize(("ending", "told"), [(signal.SIGSEGV, "crashed"), (signal.SIGALRM, "too long"), (None, "")])
def test_a_library_that_crashes_or_hangs_costs_one_page(hermesd, model, project, ending, told):
    put(project, {"a.pdf": pdf(text("Before"), ENDLESS, text("After"))})
    model.script(read("a.pdf"), "Done")
    editor = hermesd.editor().new()
    daemon, prompt = psutil.Process(hermesd.pid), editor.begin()
    (reader,) = eventually(lambda: [x for x in daemon.children() if is_stuck(x)])
    if ending:
        reader.send_signal(ending)
        editor.finish(prompt)
        assert "Before" in model.result and told in model.result and "Skip it with offset=3" in model.result
    else:
        editor.cancel()
        assert (editor.finish(prompt), is_alive(reader.pid)) == ({"stopReason": "cancelled"}, False)
        model.forget()
    assert "After" in turn(editor, model, read("a.pdf", offset=3))


def is_stuck(process):
    try:
        return "reader.py" in " ".join(process.cmdline()) and process.memory_info().rss > 150 * 2**20
    except psutil.Error:
        return False
