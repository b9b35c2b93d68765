"""No key or click that was meant for something else answers a question."""

import threading

import pytest

from tests.support.installation import eventually
from tests.support.model import Reply, call

pytestmark = pytest.mark.editors

LONG_ANSWER = "A paragraph.\n\n" * 60


def touch(name):
    return call("terminal", command=f"touch {name}")


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def ready(card):
    card.locator('xpath=self::*[@aria-disabled="false"]').wait_for()


def keep_on(vscode, act, until):
    """Repeats the act until the element shows, and for a second more."""
    eventually(lambda: (act(), until.count())[1])
    for _ in range(20):
        act()
        vscode.page.wait_for_timeout(50)


def carry_out(vscode, name):
    (vscode.project / name).write_text("# hermes: do it\nsize = 2\n")
    vscode.open(name)
    vscode.page.keyboard.press("Control+.")
    vscode.page.locator(".action-widget").get_by_text("Carry out: do it").wait_for()
    vscode.page.keyboard.press("Enter")


def test_typing_goes_on_in_the_editor_when_a_code_action_has_a_question(vscode, model, project):
    (project / "build").mkdir()
    model.script(Reply(calls=[call("terminal", command="rm -r build")], hold=(hold := threading.Event())), "Removed.")
    carry_out(vscode, "typing.py")
    model.asked(count=1)
    vscode.page.keyboard.press("Control+End")
    hold.set()
    vscode.page.get_by_text("rm -r build").first.wait_for()
    vscode.page.keyboard.type("# a b \n# c d", delay=100)
    assert (project / "build").exists()
    assert vscode.shown().endswith("# c d")

    dialog = vscode.page.get_by_role("dialog").filter(has=vscode.page.get_by_role("button", name="Decide later"))
    for key in (" ", "Escape"):
        vscode.lens("Answer: rm -r build").click()
        dialog.wait_for()
        vscode.read()
        vscode.page.keyboard.press(key)
        dialog.wait_for(state="detached")
    assert len(model.requests) == 1
    vscode.lens("Answer: rm -r build").click()
    dialog.wait_for()
    vscode.read()
    dialog.get_by_role("button", name="Allow", exact=True).click()
    eventually(lambda: not (project / "build").exists())
    vscode.page.locator(".notification-list-item-message", has_text="Removed.").wait_for()
    vscode.command("Notifications: Clear All Notifications")


@pytest.mark.parametrize("count", [1, 2], ids=["clicks", "double click"])
def test_more_clicks_on_allow_do_not_reach_the_next_card(vscode, model, project, count):
    model.script(Reply(LONG_ANSWER, [touch(f"first{count}")]), touch(f"later{count}"), "Over.")
    vscode.say("Go")
    ready(vscode.approval)
    place, mouse = middle(vscode.button("Allow")), vscode.page.mouse
    mouse.click(*place)
    following = vscode.approval.filter(has_text=f"later{count}")
    if count == 1:
        keep_on(vscode, lambda: mouse.click(*place), following)
    else:  # However slow the user's double click is.
        ready(following)
        mouse.down(click_count=2)
        mouse.up(click_count=2)
    vscode.read()
    assert [(project / f"{name}{count}").exists() for name in ("first", "later")] == [True, False]
    assert middle(vscode.button("Allow")) == place
    vscode.button("Allow").click()
    vscode.sees("Over.")


def test_a_card_that_has_just_moved_takes_no_click(vscode, model, project):
    model.script(touch("moved"), "Over.")
    vscode.say("Go")
    ready(vscode.approval)
    # The click follows the move within the page, where no slow round trip can come between.
    vscode.approval.evaluate("""card => new Promise(done => {
        card.before(Object.assign(document.createElement("p"), {id: "pushing", innerText: "A line"}));
        requestAnimationFrame(() => requestAnimationFrame(() => done(card.querySelector(".primary").click())));
    })""")
    vscode.read()
    vscode.chat.locator("#pushing").evaluate("line => line.remove()")
    assert not (project / "moved").exists()
    vscode.button("Reject").click()
    vscode.sees("Over.")


def test_a_held_key_allows_one_command(vscode, model, project):
    model.script(touch("held1"), touch("held2"), "Over.")
    vscode.say("Go")
    vscode.approval.wait_for()
    vscode.read()
    keep_on(vscode, lambda: vscode.page.keyboard.press("Control+Alt+Enter"), vscode.log.get_by_text("held2"))
    assert [(project / name).exists() for name in ("held1", "held2")] == [True, False]
    vscode.page.locator(".statusbar").get_by_text("too soon").wait_for()
    vscode.read()
    vscode.page.keyboard.press("Control+Alt+Enter")
    vscode.sees("Over.")


def test_the_key_shows_a_hidden_question_before_it_answers_it(vscode, model, project):
    model.script(touch("hidden"), "Over.")
    vscode.say("Go")
    vscode.approval.wait_for()
    vscode.command("View: Toggle Primary Side Bar Visibility")
    vscode.read()
    vscode.page.keyboard.press("Control+Alt+Enter")
    vscode.read()
    assert not (project / "hidden").exists()
    vscode.button("Reject").click()
    vscode.sees("Over.")


@pytest.mark.parametrize("way", ["button", "key", "lens"])
def test_repeating_an_answer_in_the_diff_decides_one_file(vscode, model, project, way):
    names = [f"{way}{number}.txt" for number in (1, 2)]
    added = "".join(f"*** Add File: {name}\n+text\n" for name in names)
    model.script(call("patch", mode="patch", patch=f"*** Begin Patch\n{added}*** End Patch"), "Over.")
    vscode.say("Go")
    vscode.lens("Accept").wait_for()
    vscode.diff.click()
    vscode.read()
    button = vscode.page.locator(".editor-actions").get_by_role("button", name="Accept This File")
    place = middle(button if way == "button" else vscode.lens("Accept"))
    act = {"key": lambda: vscode.page.keyboard.press("Control+Alt+y")}.get(way, lambda: vscode.page.mouse.click(*place))
    keep_on(vscode, act, vscode.page.locator(".tab", has_text=names[1]))
    assert len(model.requests) == 1
    vscode.button("Reject the rest").click()
    vscode.sees("Over.")
    assert [(project / name).exists() for name in names] == [True, False]


def test_more_clicks_on_a_code_actions_lens_do_not_accept_the_next_proposal(vscode, model, project):
    model.script(*(call("patch", path="lens.py", old_string=a, new_string=b) for a, b in ("23", "34")), "Over.")
    carry_out(vscode, "lens.py")
    vscode.lens("Accept hunk").wait_for()
    vscode.read()
    place = middle(vscode.lens("Accept hunk"))
    vscode.page.mouse.click(*place)
    model.asked(count=2)
    keep_on(vscode, lambda: vscode.page.mouse.click(*place), vscode.lens("Accept hunk"))
    assert (project / "lens.py").read_text().endswith("size = 3\n")
    vscode.read()
    vscode.lens("Reject hunk").click()
    vscode.page.locator(".notification-list-item-message", has_text="Over.").wait_for()
    vscode.command("Notifications: Clear All Notifications")


@pytest.mark.parametrize("begins", ["before", "after"])
def test_a_diff_does_not_take_the_keyboard_from_someone_who_is_typing(vscode, model, project, begins):
    (project / f"{begins}.txt").write_text("")
    model.script(Reply(calls=[call("write_file", path="theirs", content="x\n")], hold=(hold := threading.Event())))
    vscode.say("Go")
    vscode.open(f"{begins}.txt")
    first, rest = "The quick brown", " fox jumps over the lazy dog, and then it has a nap"
    if begins == "before":
        vscode.page.keyboard.type(first, delay=30)
    hold.set()
    if begins == "after":
        vscode.diff.wait_for()
        vscode.page.keyboard.type(first, delay=30)
    vscode.page.keyboard.type(rest, delay=60)
    vscode.diff.wait_for()
    assert vscode.editor.count() == 1
    eventually(lambda: vscode.shown() == first + rest)
    assert vscode.shown(vscode.diff) == "x\n"
    vscode.button("Stop").click()
    vscode.sees("Stopped.")
