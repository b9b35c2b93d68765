"""What a client with Zed's capabilities is sent. These need no Zed."""

import pytest

from tests.support.editor import choose
from tests.support.installation import commit_all
from tests.support.model import call


@pytest.mark.parametrize(
    ("command", "answer", "shown"),
    [
        ("echo fine", "allow", "fine\n"),
        ("printf '[a]\\n[b]'; exit 3", "allow", "[a]\n[b]\n[Exit code 3.]"),
        ("echo a | tee b; exit 3", "allow", "a\n[Exit code 3.]\n[Files changed: b]"),
        ("exit 3", "allow", "[Exit code 3.]"),
        ("touch b", "reject", "The user rejected this call, so it did not run."),
    ],
)
def test_a_terminal_shows_the_output_once_and_why_it_failed(hermesd, model, project, command, answer, shown):
    commit_all(project)
    model.script(call("terminal", command=command), "Done.")
    editor = hermesd.editor(permit=answer, capabilities={"_meta": {"terminal_output": True}})
    editor.prompt()
    outputs = [update.get("_meta", {}).get("terminal_output") for update in editor.updates("tool_call_update")]
    assert "".join(output["data"] for output in outputs if output) == shown.replace("\n", "\r\n")
    assert editor.calls[0]["content"][0] == {"type": "terminal", "terminalId": editor.calls[0]["toolCallId"]}


def test_the_line_after_a_list_is_not_part_of_its_last_item(hermesd, model, project):
    (project / "a.py").write_text(before := "".join(f"x = {number}\n" for number in range(10, 30)))
    after = before.replace("11", "1").replace("28", "2")
    model.script(call("patch", path="a.py", old_string=before, new_string=after), "Done.")
    editor = hermesd.editor(
        permit=lambda asked: choose("allow", acceptedHunks=[asked["_meta"]["hermesd"]["hunks"][0]["id"]])
    )
    editor.prompt()
    assert "`x = 1`\n\na.py: no new problems" in editor.calls[0]["content"][-1]["content"]["text"]
