"""Landing, undoing and recovery, on real files and a real database."""

import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermesd.core.entries import Edited, FileEdit, Noticed
from hermesd.core.errors import HermesError, StorageError
from hermesd.store import edits, sessions
from hermesd.store.database import Database
from hermesd.workspace import disk
from hermesd.workspace.content import Content
from hermesd.workspace.files import Files, SharedFiles
from hermesd.workspace.landing import Lander
from hermesd.workspace.lines import split, to_lf
from hermesd.workspace.proposal import Change, Proposal, logged_diffs, shown_diffs
from hermesd.workspace.recovery import recover
from tests.workspace.texts import texts

OLD, NEW = b"one\ntwo\nthree\nfour\n", b"ONE\ntwo\nTHREE and more\nfour\n"


@pytest.fixture
async def database(tmp_path):
    database = await Database.open(tmp_path / "sessions.db")
    await database.write(sessions.saving(sessions.SessionInfo("s", "/")))
    yield database
    await database.close()


def change(path, before, after):
    return Change(path, path, *(None if data is None else Content.decode(data) for data in (before, after)))


async def interrupted(database, *changes):
    """Recover from a crash in an edit, and give what is then in the log."""
    files = tuple(FileEdit(str(path), *(x and edits.digest(x) for x in sides), 0o755) for path, *sides in changes)
    blobs = edits.saving_blobs("s", {edits.digest(x): x for _, *sides in changes for x in sides if x})
    await database.write(blobs, edits.beginning("j", "s", Edited(files)))
    await recover(database)
    assert await edits.unfinished(database) == []
    (entry,) = [entry async for _, entry in sessions.read_log(database, "s")]
    return entry


@given(texts, texts, st.data())
def test_accepted_hunks_do_what_they_show(old, new, data):
    proposal = Proposal([change(Path("/a"), old.encode(), new.encode())])
    accepted = [hunk for hunk in proposal.hunks if data.draw(st.booleans())]
    lines = split(to_lf(old))
    for hunk in reversed(accepted):
        span = slice(hunk.old_start - 1, hunk.old_start - 1 + len(split(hunk.old_text)))
        assert "".join(lines[span]) == hunk.old_text
        lines[span] = [hunk.new_text]
    partial = proposal.only({hunk.id for hunk in accepted}).changes
    assert to_lf(partial[0].result.text if partial else old) == "".join(lines)


async def test_a_crash_between_files_is_rolled_back(database, project):
    a, b, c, d = (project / name for name in "abcd")
    a.write_bytes(NEW), b.write_bytes(b"new\n"), d.write_bytes(OLD)
    disk.temporary_path(d).write_bytes(NEW[:5])
    entry = await interrupted(database, (a, OLD, NEW), (b, None, b"new\n"), (c, OLD, None), (d, OLD, NEW))
    assert {path.name: path.read_bytes() for path in project.iterdir()} == dict.fromkeys("acd", OLD)
    assert c.stat().st_mode & 0o777 == 0o755
    assert "rolled back" in entry.text


async def test_a_crash_after_the_last_file_keeps_the_edit_and_its_undo(database, project):
    (project / "a").write_bytes(NEW + b"typed since\n")
    entry = await interrupted(database, (project / "a", OLD, NEW), (project / "b", OLD, None))
    assert isinstance(entry, Edited)
    assert (project / "a").read_bytes() == NEW + b"typed since\n"


async def test_a_roll_back_keeps_what_was_typed_after_the_crash(database, project):
    a, b, c = (project / name for name in "abc")
    a.write_bytes(NEW + b"mine\n"), b.write_bytes(OLD + b"mine\n"), c.write_bytes(b"all mine\n")
    entry = await interrupted(database, (a, OLD, NEW), (b, OLD, NEW), (c, OLD, NEW))
    assert [path.read_bytes() for path in (a, b, c)] == [OLD + b"mine\n", OLD + b"mine\n", b"all mine\n"]
    assert entry.text.endswith(f"left as they are: {c}.")


@pytest.mark.parametrize("torn", [OLD + NEW[len(OLD) :][:3], NEW[:10] + OLD[10:] + NEW[len(OLD) :]])
async def test_a_torn_write_in_place_is_mended(database, project, torn):
    (project / "a").write_bytes(torn)
    os.link(project / "a", project / "twin")
    assert isinstance(await interrupted(database, (project / "a", OLD, NEW)), Noticed)
    assert (project / "twin").read_bytes() == OLD


async def test_an_edit_that_cannot_be_logged_is_taken_back(database, project):
    async def record(entry, statements):
        raise StorageError("The disk is full.")

    (project / "a").write_bytes(OLD)
    proposal = Proposal([change(project / "a", OLD, NEW), change(project / "sub" / "b", None, NEW)])
    with pytest.raises(HermesError, match="Nothing changed"):
        await Lander(Files(SharedFiles(project), "e", None), database, "s", record).land(proposal, Edited(()))
    assert {path.name: path.read_bytes() for path in project.iterdir()} == {"a": OLD}
    assert await edits.unfinished(database) == []


async def test_edits_of_one_file_at_once_all_land(database, project):
    async def record(entry, statements):
        await database.write(*statements)

    before, lander = (
        b"".join(b"row %d\n" % n for n in range(8)),
        Lander(Files(SharedFiles(project), "e", None), database, "s", record),
    )
    (path := project / "a").write_bytes(before)
    proposals = [Proposal([change(path, before, before.replace(b"row %d" % n, b"ROW %d" % n))]) for n in range(8)]
    await asyncio.gather(*(lander.land(proposal, Edited(())) for proposal in proposals))
    assert path.read_bytes() == before.upper()


@pytest.mark.parametrize("data", [NEW, None])
def test_a_save_at_the_last_moment_is_not_overwritten(project, data):
    (path := project / "a").write_bytes(OLD)
    _, status = disk.read(path)
    path.write_bytes(b"mine\n")
    with pytest.raises(HermesError, match="saved by something else"):
        disk.write_over(path, data, status)
    assert [path.read_bytes() for path in project.iterdir()] == [b"mine\n"]


def test_a_change_in_a_huge_line_is_shown_where_it_is():
    half = b"x" * 3_000_000
    proposal = Proposal([change(Path("/a"), half + b"old" + half, half + b"new" + half)])
    (diff,), complete = shown_diffs(proposal.changes)
    for shown in (diff, *proposal.hunks, *logged_diffs(proposal.changes)):
        assert (shown.old_text.strip("x"), shown.new_text.strip("x"), len(shown.new_text) < 1000) == (
            "old",
            "new",
            True,
        )
    assert complete


def test_too_many_hunks_become_one_and_a_cut_diff_says_so():
    before = b"".join(b"%d %s\n" % (n, b"old" if n % 10 == 0 else b"." * 200) for n in range(10_000))
    proposal = Proposal([change(Path("/a"), before, before.replace(b"old", b"new"))])
    assert (len(proposal.hunks), shown_diffs(proposal.changes)[1]) == (1, False)
    assert proposal.only({"h1"}).changes == proposal.changes
