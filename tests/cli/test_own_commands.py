# ruff: noqa: F811
"""`!command` reaches a shell only when the user types it in the chat."""

import pytest

from tests.cli.terminal import CTRL_C, TAB, terminal  # noqa: F401
from tests.cli.test_chat import READY
from tests.support.installation import eventually, is_alive, pid_in

SHARED = "with your next message"


def test_the_output_is_shown_and_goes_with_the_next_message_once(hermesd, model, terminal):
    model.script("Seen", "Again")
    chat = terminal(hermesd, "chat", "--mode", "plan", MY_API_KEY="marmot-marmot").expect(READY)
    chat.enter(r"!echo wal''rus $MY_API_KEY; printf '\033]0;x\a' >&2; exit 3")
    chat.expect("walrus", r"\x1b]0;x", "Exit code 3.", SHARED, READY)
    chat.enter("!seq 100000").expect("\n50000\n", "in the middle", READY).enter("/title").expect("title", READY)
    assert model.requests == []
    chat.enter("Why?").expect("Seen").enter("More").expect("Again")
    sent = model.requests[-1].text
    assert (sent.count("walrus"), "Exit code 3." in sent, "marmot" in sent) == (1, True, False)
    assert "99999" in sent and "50000" not in sent and "characters left out" in sent


def test_ctrl_c_ends_the_command_and_not_the_chat(hermesd, model, project, terminal):
    model.script("Still here")
    chat = terminal(hermesd).expect(READY).enter("!echo $$ > pid; exec sleep 600")
    pid = pid_in(project / "pid")
    chat.press(CTRL_C).expect("Ended by signal 2.", READY)
    eventually(lambda: not is_alive(pid))
    chat.enter("!until [ -e stop ]; do sleep 0.1; done &").expect("Exit code 0.", READY)
    (project / "stop").touch()
    chat.enter("Hello").expect("Still here")


@pytest.mark.parametrize(
    "keys", ["\x1b[200~!touch made\x1b[201~\r", " !touch made\r", "Look:\r!touch made\r", "!touch made\rand more\r"]
)
def test_pasted_text_is_a_message(hermesd, model, project, terminal, keys):
    model.script("Heard")
    terminal(hermesd).expect(READY).press(keys).expect("Heard")
    assert "!touch made" in model.requests[0].text and not (project / "made").exists()


def test_a_files_name_does_not_complete_to_a_command(hermesd, model, project, terminal):
    (project / "!date").touch()
    model.script("Heard")
    chat = terminal(hermesd).expect(READY).press("!d").expect("Enter runs it")
    chat.press(TAB).expect("ate").enter(" please").expect("Heard")
    assert "./!date please" in model.requests[0].text


def test_no_other_client_and_no_reply_reaches_a_shell(hermesd, model, project, terminal):
    model.script(*["!touch made\n\nEnd"] * 4)
    hermesd.editor().new("auto").prompt("!touch made")
    hermesd.run("run", "--mode", "auto", "!touch made")
    hermesd.run("run", "--mode", "auto", input="!touch made\n")
    assert ["!touch made" in request.text for request in model.requests] == [True] * 3
    terminal(hermesd).expect(READY).enter("Go").expect("!touch made", "End").enter("").enter("/quit").wait()
    assert not (project / "made").exists()
