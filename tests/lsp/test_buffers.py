"""An LSP connection as the source and the write route of the same editor's ACP sessions."""

import asyncio

import pytest
from lsprotocol import types

from tests.support.installation import eventually
from tests.support.model import call
from tests.workspace.scenes import ROWS, replace, tree, turn, write


@pytest.fixture
def work(hermesd, model):
    """Runs a turn, or a slash command, in the ACP session of the editor called `one`."""
    acp = hermesd.editor(env={"HERMESD_EDITOR_ID": "one"}, buffers={})

    async def run(*steps):
        if isinstance(steps[0], str):
            return await asyncio.to_thread(acp.say, *steps)
        return await asyncio.to_thread(turn, acp, model, *steps)

    run.acp = acp
    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_positions_are_right_with_emoji_crlf_and_form_feeds(connect, work, project, encoding):
    text = "a\fb\u2028c 😀é one\r\n😀😀 two\r\nlast 😀"
    path, editor = write(project, a=text), await connect(encoding=encoding)
    await editor.open(path)
    await editor.type(path, "one", "1\r\n😀")
    await editor.type(path, "😀 two", " 2")
    assert (await work(call("read_file", path="a"))).startswith("1\ta\fb\u2028c 😀é 1\n2\t😀\n3\t😀 2\n4\tlast 😀\n")
    result = await work(replace("a", " 2\nlast 😀", " II\nlast 😀\nmore"))
    assert editor.text(path) == "a\fb\u2028c 😀é 1\r\n😀\r\n😀 II\r\nlast 😀\r\nmore"
    assert (editor.edits[0].document_changes[0].text_document.version, editor.encoding) == (3, encoding)
    assert (path.read_bytes(), work.acp.received("fs/write_text_file")) == (text.encode(), [])
    assert result.startswith("Edited a.\nThis edit is in the editor's buffer and not saved")
    await work("/undo")
    assert editor.text(path) == "a\fb\u2028c 😀é 1\r\n😀\r\n😀 2\r\nlast 😀"


async def test_an_edit_in_several_places_is_read_back_whole(connect, work, project):
    path, editor = write(project, a="\ufeff" + ROWS), await connect()
    await editor.open(path, ROWS)
    assert "differently" not in await work(replace("a", "5\n", "five\n", replace_all=True))
    assert editor.text(path) == ROWS.replace("5\n", "five\n")
    assert "unsaved changes were not searched: a" in await work(call("search_files", pattern="five"))
    await editor.save(path)
    assert "unsaved" not in await work(call("search_files", pattern="five"))


async def test_an_edit_for_a_version_that_has_passed_does_not_land(connect, work, project):
    path, editor = write(project, a=ROWS), await connect()
    await editor.open(path)
    editor.before_edit = lambda: editor.change(path, "row 00", "typed\nrow 00")
    assert "stale version. Nothing changed." in await work(replace("a", "row 03", "theirs"))
    assert (editor.text(path), path.read_text()) == ("typed\n" + ROWS, ROWS)


async def test_an_unmodified_buffer_that_is_behind_its_file_is_not_unsaved_text(connect, work, project):
    path, gone, editor = write(project, a=ROWS + "newer\n"), project / "gone", await connect()
    for stale in (path, gone):
        await editor.open(stale, ROWS)
        editor.client.protocol.notify("hermesd/unmodified", {"uri": stale.as_uri()})
    await editor.lenses(path)
    assert "unsaved" not in await work(call("terminal", command="ls"))
    assert await work(replace("a", "row 03", "theirs")) == "Edited a."
    assert path.read_text() == ROWS.replace("row 03", "theirs") + "newer\n"


async def test_a_file_that_another_editor_holds_unsaved_is_refused(connect, work, project):
    path, other = write(project, a=ROWS), await connect("other")
    await other.open(path, ROWS + "restored unsaved\n")
    assert "restored" not in await work(call("read_file", path="a"))
    assert "unsaved changes in another editor" in await work(replace("a", "row 03", "theirs"))
    await other.save(path)
    for row in ("row 03", "row 04"):  # Its buffer lags after the first, which is no reason to refuse.
        assert await work(replace("a", row, "theirs")) == "Edited a."
    await other.type(path, "row 20", "typed")
    assert "another editor" in await work("/undo")
    other.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(path.as_uri())))
    await other.lenses(path)
    assert "Undid" in await work("/undo")
    assert other.edits == []


async def test_typing_after_a_reload_is_no_clash(connect, work, project):
    path, editor = write(project, a=ROWS), await connect()
    await editor.open(path)
    await work(call("read_file", path="a"))
    path.write_text(ROWS.replace("row 20", "pulled in"))
    await editor.type(path, "row 20", "pulled in")
    await editor.type(path, "pulled in", "typed")
    await work(replace("a", "row 03", "theirs"))
    assert editor.text(path) == ROWS.replace("row 20", "typed").replace("row 03", "theirs")


async def test_an_editor_that_guesses_another_encoding_has_typed_nothing(connect, work, project):
    path, editor = write(project, a=b"caf\xe9\nb\n"), await connect()
    await editor.open(path, "caf\ufffd\nb\n")
    await work(replace("a", "b", "x"))
    assert (path.read_bytes(), editor.edits) == (b"caf\xe9\nx\n", [])


async def test_a_buffer_with_no_file_yet_is_edited_in_place(connect, work, project):
    path, editor = project / "new", await connect()
    await editor.open(path, "draft\n")
    await work(replace("new", "draft", "better"))
    assert (editor.text(path), path.exists()) == ("better\n", False)


async def test_a_buffer_opened_through_a_link_is_the_same_file(connect, work, project):
    path, editor = write(project, a=ROWS), await connect()
    (link := project / "link").symlink_to("a")
    await editor.open(link)
    await editor.open(path)
    await editor.type(link, "row 20", "typed")
    await work(replace("a", "row 03", "theirs"))
    assert (editor.text(link), editor.text(path)) == (ROWS.replace("row 20", "typed").replace("row 03", "theirs"), ROWS)


async def test_a_save_during_a_command_is_not_that_commands_change(connect, work, project):
    mine, editor = write(project, mine="one\n"), await connect()
    await editor.open(mine)
    command = "touch made ../started; until [ -e ../go ]; do sleep 0.02; done"
    running = asyncio.create_task(work(call("terminal", command=command)))
    await asyncio.to_thread(eventually, (project.parent / "started").exists)
    await editor.type(mine, "one", "typed")
    await editor.save(mine)
    await editor.lenses(mine)  # Its answer shows that the daemon has heard of the save.
    (project.parent / "go").touch()
    assert (await running).endswith("[Files changed: made]")
    assert "You saved these while" in await work("/undo")
    assert tree(project) == {"mine": b"typed\n"}
