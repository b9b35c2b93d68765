"""What the chat looks like in a real terminal emulator."""

import shlex
import subprocess
import tempfile
import threading

import pytest

from tests.support.installation import eventually
from tests.support.model import Reply, call

pytestmark = pytest.mark.system


@pytest.fixture
def tmux(hermesd):
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments):
            command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket", *arguments]
            done = subprocess.run(command, env=hermesd.env, cwd=hermesd.project, check=True, capture_output=True)
            return done.stdout.decode()

        run("new-session", "-d", "-x", "60", "-y", "16", shlex.quote(hermesd.program))
        shown(run, "test/main")
        yield run
        run("kill-server")


def shown(tmux, text, without="Working"):
    """The scrollback and the screen, once they hold the text."""

    def capture():
        screen = tmux("capture-pane", "-p", "-S", "-")
        return screen if text in screen and without not in screen else None

    return eventually(capture)


def test_an_answer_taller_than_the_screen_is_printed_once_and_in_order(tmux, model):
    hold, rows = threading.Event(), [f"row_{number} = 1\n" for number in range(60)]
    model.script(Reply(["# Title\n\n```python\n", *rows, "```\n\nThe ", "end."], hold=hold))
    tmux("send-keys", "Go", "Enter")
    assert "Working" in shown(tmux, "The end.", without="never")
    tmux("send-keys", "a draft")
    hold.set()
    lines = shown(tmux, "a draft").rstrip().split("\n")
    assert lines[lines.index("❯ Go") : -1] == [
        *("❯ Go", "", "Title", ""),
        *(f"  {row.strip()}" for row in rows),
        *("", "The end.", "", "─" * 59, "❯ a draft"),
    ]


def test_a_long_changed_line_is_shown_whole_after_a_resize(tmux, model):
    model.script(call("write_file", path="a.txt", content="語" * 50 + "!\n"), "Finished")
    tmux("resize-window", "-x", "40")
    tmux("send-keys", "Go", "Enter")
    screen = shown(tmux, "Type a key")
    assert screen.count("語") == 50
    assert all(line.startswith(("  1 + ", "    + ")) for line in screen.split("\n") if "語" in line)
    tmux("send-keys", "y", "Enter")
    assert "Reject" not in shown(tmux, "Finished")


def test_output_cannot_set_the_title_or_clear_the_screen(tmux, model, project):
    (project / "log").write_text("\x1b]2;owned\x07\x1b[2J\x1b[3J")
    model.script(call("terminal", command="cat log"), "\x1b]2;owned\x07\x1b[2J\x1b[3JFinished")
    tmux("send-keys", "Go", "Enter")
    assert "❯ Go" in shown(tmux, "Finished")
    assert "owned" not in tmux("display-message", "-p", "#{pane_title}")
