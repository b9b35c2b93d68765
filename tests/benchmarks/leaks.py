"""What is left after many sessions, and what an idle daemon costs."""

import time

import psutil

from tests.benchmarks.rig import installed
from tests.support.installation import eventually
from tests.support.model import call
from tests.workspace.scenes import turn

SESSIONS = 500
_IDLE_S = 20


def _churn(hermesd, model, sessions):
    """Each reads, edits, and leaves a command running. It is then closed, and every tenth editor vanishes."""
    for number in range(sessions):
        if number % 10 == 0:
            editor = hermesd.editor()
        steps = call("write_file", path="a.txt", content=f"{number}\n" * 2000), call("read_file", path="a.txt")
        turn(editor.new(), model, *steps, call("terminal", command="sleep 600 >/dev/null 2>&1 &"))
        editor.request("session/close", sessionId=editor.session)
        model.requests.clear()
        if number % 10 == 9:
            hermesd.close_editors()
    eventually(lambda: hermesd.json("daemon", "status")["sessions"] == 0)
    time.sleep(5)  # Housekeeping comes every 2 s.


def _held(daemon):
    marked = (p for p in psutil.process_iter(["environ"]) if p.info["environ"] and p.pid != daemon.pid)
    home = daemon.environ()["HERMESD_HOME"]
    return (
        daemon.memory_info().rss / 1e6,
        daemon.num_fds(),
        sum(p.info["environ"].get("HERMESD_HOME") == home for p in marked),
    )


def run(scratch):
    with installed(scratch) as (hermesd, model, _):
        _churn(hermesd, model, 20)
        before = _held(daemon := psutil.Process(hermesd.pid))
        _churn(hermesd, model, SESSIONS)
        after = _held(daemon)
        figure = "; ".join(
            f"{a:.0f} → {b:.0f} {unit}"
            for a, b, unit in zip(before, after, ("MB", "descriptors", "processes"), strict=True)
        )
        yield (
            f"{SESSIONS} sessions opened and closed",
            figure,
            after[0] < 1.2 * before[0] and after[1] <= before[1] + 5 and not after[2],
        )
        hermesd.editor().new()
        time.sleep(40)  # Indexing follows the last session by 30 s.
        daemon.cpu_percent()
        time.sleep(_IDLE_S)
        yield "idle, with one editor", f"{(share := daemon.cpu_percent()):.2f}% of a core", share < 0.5
