"""A daemon to measure, and another editor that notes how long it is kept waiting meanwhile. Linux only."""

import contextlib
import multiprocessing
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.installation import Installation
from tests.support.model import Model

MAX_STALL_MS = 100
_NOISE = 1.5


class Cost(NamedTuple):
    seconds: float
    added_mb: float  # to the daemon's resident memory, at its peak
    stall_ms: float


@contextlib.contextmanager
def installed(root):
    (project := root / "project").mkdir(parents=True)
    hermesd, model = Installation(root / "user"), Model()
    try:
        yield hermesd.use(model, project), model, project
    finally:
        hermesd.stop()
        model.close()


def warm(hermesd, model):
    model.script("Ready")
    hermesd.editor(cwd=hermesd.user).prompt()


def measure(hermesd, work):
    def megabytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", (daemon / "status").read_text())[1]) / 1000

    daemon, context = Path(f"/proc/{hermesd.pid}"), multiprocessing.get_context("spawn")
    os.sync()  # Or the kernel would still be writing out what the set-up made.
    ours, theirs = context.Pipe()
    other = context.Process(target=_keep_asking, args=(hermesd.program, hermesd.env, theirs), daemon=True)
    other.start()
    ours.recv()
    (daemon / "clear_refs").write_text("5")  # Resets the peak.
    before, began = megabytes("VmRSS"), time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    ours.send(None)
    cost = Cost(seconds, max(megabytes("VmHWM") - before, 0), ours.recv())
    other.join()
    return cost


def compared(what, usual, tenfold):
    """Memory under 2 MB is within what the allocator does anyway."""
    linear = tenfold.seconds <= 10 * _NOISE * usual.seconds and tenfold.added_mb <= 10 * _NOISE * max(usual.added_mb, 2)
    stall_ms = max(usual.stall_ms, tenfold.stall_ms)
    figure = f"{usual.seconds:.2f} → {tenfold.seconds:.2f} s; +{usual.added_mb:.0f} → +{tenfold.added_mb:.0f} MB"
    return what, f"{figure}; stall {stall_ms:.0f} ms", linear and stall_ms <= MAX_STALL_MS


def _keep_asking(program, env, parent):
    """In a process of its own, so that the benchmark's work does not hold it up. Its request needs the database."""
    from tests.support.editor import Editor

    editor, worst_s = Editor([program, "--stdio"], env, "/"), 0
    editor.request("session/list", cwd="/absent")
    parent.send(None)
    while not parent.poll(0.01):
        editor.messages.clear()
        began = time.perf_counter()
        editor.request("session/list", cwd="/absent")
        worst_s = max(worst_s, time.perf_counter() - began)
    editor.close()
    parent.send(1000 * worst_s)
