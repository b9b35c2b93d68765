"""Plan mode ends in submit_plan."""

import pytest

from tests.agent.test_questions import reopened, titles
from tests.support.editor import choose
from tests.support.model import call

PLAN = "1. Write `a`.\n2. Check it."


def submit():
    return call("tool_call", name="submit_plan", arguments={"plan": PLAN})


def modes(editor):
    return [update["currentModeId"] for update in editor.updates("current_mode_update")]


@pytest.mark.parametrize(("before", "after", "questions"), [(None, "ask", 2), ("accept-edits", "accept-edits", 1)])
def test_an_approved_plan_goes_on_in_the_same_turn(hermesd, model, project, before, after, questions):
    model.script(submit(), call("write_file", path="a", content="a"), "Done")
    editor = hermesd.editor().new(before)
    editor.say("/mode plan")
    editor.say("/mode plan")
    assert editor.prompt() == "end_turn"
    shown = editor.permissions[0]["toolCall"]
    assert (shown["kind"], shown["content"][0]["content"]["text"]) == ("switch_mode", PLAN)
    assert (modes(editor)[-1], len(editor.permissions)) == (after, questions)
    assert (project / "a").exists()
    assert "submit_plan" in model.requests[0]["messages"][1]["content"]
    assert model.requests[2]["tools"] == model.requests[0]["tools"]


def test_a_rejected_plan_stays_in_plan_mode_with_the_reason(hermesd, model, project):
    model.script([submit(), call("write_file", path="a", content="a")], call("write_file", path="a", content="a"), "So")
    editor = hermesd.editor(permit=lambda _: choose("reject", feedback="Tests first.")).new("plan")
    editor.prompt()
    rejected, skipped, refused = model.requests[-1].results
    assert "Tests first." in rejected
    assert "rejected an earlier call" in skipped
    assert "Plan mode changes nothing" in refused
    assert (modes(editor), list(project.iterdir())) == (["plan"], [])


def test_a_mode_that_the_user_chose_meanwhile_stays(hermesd, model):
    def permit(_):
        editor.request("session/set_mode", sessionId=editor.session, modeId="accept-edits")
        return "allow"

    model.script(call("submit_plan", plan=PLAN), "Done")
    (editor := hermesd.editor(permit=permit)).new("plan").prompt()
    assert modes(editor) == ["plan", "accept-edits"]


def test_with_nobody_to_ask_the_plan_is_the_answer(hermesd, model, project):
    model.script(submit(), "Second")
    assert hermesd.run("run", "--mode", "plan", "Plan it").stdout == f"{PLAN}\n"
    assert len(model.requests) == 1
    assert hermesd.run("run", "--continue", "/mode").stdout.startswith("The mode is `plan`")
    assert hermesd.run("run", "--continue", "More").stdout == "Second\n"


def test_outside_plan_mode_nothing_is_asked_and_an_empty_plan_is_refused(hermesd, model):
    model.script([submit(), call("submit_plan", plan=" ")], "Done")
    (editor := hermesd.editor()).prompt()
    outside, empty = model.requests[-1].results
    assert "not in plan mode" in outside
    assert "plan" in empty
    assert [shown["status"] for shown in editor.calls] == ["completed", "failed"]
    assert not editor.permissions


def test_a_plan_outlives_the_daemon(fresh, model, project):
    model.script(submit(), call("write_file", path="a", content="a"), "Done")
    first = fresh.editor(permit=None).new("auto")
    first.say("/mode plan")
    first.begin()
    first.wait_permission()
    fresh.kill()
    assert titles(reopened(fresh, first.session)) == ["Carry out this plan"]
    assert (project / "a").exists()
