"""Kills the daemon at seeded points in turns that edit many files at once, and checks what the next one finds."""

import contextlib
import json
import random
import subprocess
import time
from collections import Counter

from tests.benchmarks.rig import installed, warm
from tests.support.editor import Refused
from tests.support.model import call
from tests.workspace.scenes import patch, tree, update

_NAMES = [f"f{number:02}.txt" for number in range(30)]
_EDITS = 3


def _files(version):
    return {name: f"version {version}\n{name}\n".encode() + b"filler\n" * 500 for name in _NAMES}


def _steps(ran):
    for version in range(_EDITS):
        yield patch(*(update(name, f"version {version}", f"version {version + 1}") for name in _NAMES))
        yield call("terminal", command=f"echo {version} >> {ran}")
    yield "Done"


def kill_often(hermesd, model, project, kills, seed=1):
    """Counts how the turns stood when they were cut."""
    chance, seen, ran = random.Random(seed), Counter(), project.parent / "ran"
    (project / _NAMES[0]).touch()
    (project.parent / "link").hardlink_to(project / _NAMES[0])  # So that one file is written in place.
    warm(hermesd, model)
    turn_s = None
    for _ in range(kills + 1):
        for name, data in _files(0).items():
            (project / name).write_bytes(data)
        ran.write_text("")
        model.forget()
        model.script(*_steps(ran))
        editor, pid = hermesd.editor(stderr=subprocess.DEVNULL).new("auto"), hermesd.pid
        began, prompt = time.monotonic(), editor.begin()
        if turn_s is None:
            editor.finish(prompt)
            turn_s = time.monotonic() - began
            continue
        time.sleep(chance.uniform(0, turn_s))
        hermesd.kill(pid)
        with contextlib.suppress(Refused):
            editor.finish(prompt)
        left = tree(project)
        versions = [_files(version) for version in range(_EDITS + 1)]
        assert all(any(left[name] == files[name] for files in versions) for name in _NAMES), "A file is torn."
        seen["half applied"] += len({left[name][:10] for name in _NAMES}) > 1

        again = hermesd.editor().load(editor.session)
        log = [
            row["entry"]
            for row in json.loads(again.request("_hermesd/cli/export", sessionId=editor.session)["line"]).get("log", ())
        ]
        assert tree(project) == versions[sum(entry["type"] == "edited" for entry in log)], (
            "The files and the log differ."
        )
        finished = [{x["toolCallId"] for x in e.calls if x["status"] == "completed"} for e in (editor, again)]
        assert finished[0] <= finished[1], "A finished step is missing."
        assert {shown["status"] for shown in again.calls} <= {"completed", "failed"}
        seen["in a call"] += any(shown["status"] == "failed" for shown in again.calls)
        model.forget()
        model.script("Going on")
        again.prompt()
        assert len(lines := ran.read_text().split()) == len(set(lines)), "A command ran twice."
        hermesd.close_editors()
    return seen


def run(scratch):
    with installed(scratch) as (hermesd, model, project):
        seen = kill_often(hermesd, model, project, 200)
    yield (
        "200 kills",
        f"{seen['in a call']} in a call, {seen['half applied']} with a set half applied; all recovered",
        True,
    )
