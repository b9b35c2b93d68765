from pathlib import Path

import pytest

from hermesd.core.config import MODES
from hermesd.policy import gate
from hermesd.policy.commands import analyse
from hermesd.policy.gate import Acts, Edits, Learns, Reads, Runs
from hermesd.policy.paths import Territory
from hermesd.store.grants import Grant

ROOT, STATE = Path("/nowhere/project"), Path("/nowhere/state")
TERRITORY = Territory((ROOT, Path("/nowhere/extra")), STATE)
TOOL = Grant("tool", "x")


def runs(command, **where):
    return Runs(command, ROOT, analyse(command, ROOT, TERRITORY, {"HOME": "/nowhere/user"}), **where)


@pytest.mark.parametrize(
    ("effect", "actions"),  # in ask, accept-edits, plan and auto
    [
        (Reads((ROOT / "a",)), "run run run run"),
        (Reads((Path("/nowhere/extra/a"),)), "run run run run"),
        (Reads((Path("/nowhere/project-2/a"),)), "ask ask ask run"),
        (Reads((ROOT / ".env",)), "ask ask ask run"),
        (Edits((ROOT / "a",)), "ask run refuse run"),
        (Edits((ROOT / "a", ROOT / ".git/config")), "ask ask refuse run"),
        (Edits((STATE / "config.toml",)), "ask ask refuse run"),
        (Edits((ROOT / "a",), insist="why"), "ask ask refuse ask"),
        (Learns(), "run run refuse run"),
        (runs("ls"), "run run run run"),
        (runs("ls .."), "ask ask ask run"),
        (runs("make"), "ask ask refuse run"),
        (runs("ls 'unclosed"), "ask ask refuse run"),
        (runs("rm -r a"), "ask ask refuse ask"),
        (runs("make ..", sandboxed=True), "run run refuse run"),
        (runs("rm -r a", sandboxed=True), "ask ask refuse ask"),
        (Acts("x"), "ask ask refuse run"),
        (Acts("x", only_looks=True), "ask ask ask run"),
        (Acts("x", sandboxed=True), "run run refuse run"),
        (Acts("x", "why", sandboxed=True), "ask ask refuse ask"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_modes(effect, actions):
    assert [gate.judge(effect, mode, TERRITORY, ()).action for mode in MODES] == actions.split()


@pytest.mark.parametrize("effect", [Edits((ROOT / "a",)), runs("make && make test > log"), Acts("x", needs=(TOOL,))])
def test_what_is_offered_is_enough_and_all_needed_but_not_in_plan_mode(effect):
    offer = gate.judge(effect, "ask", TERRITORY, ()).offer
    assert gate.judge(effect, "ask", TERRITORY, offer).action == "run"
    assert gate.judge(effect, "ask", TERRITORY, offer[1:]).offer == offer[:1]
    assert gate.judge(effect, "plan", TERRITORY, offer).action == "refuse"


@pytest.mark.parametrize(
    "effect", [Edits((ROOT / ".env",)), runs("rm -r a"), runs("pytest ../a"), Acts("x", "why", needs=(TOOL,))]
)
def test_no_grant_covers_what_always_asks(effect):
    held = [gate.EDITS, TOOL, Grant("command", "rm -r a"), Grant("command", "pytest …")]
    verdict = gate.judge(effect, "ask", TERRITORY, held)
    assert (verdict.action, verdict.offer, bool(verdict.reason)) == ("ask", (), True)


def test_a_grant_holds_only_where_it_was_given():
    offer = gate.judge(runs("make", place="on box"), "ask", TERRITORY, ()).offer
    assert offer == (Grant("command", "make (on box)"),)
    assert gate.judge(runs("make"), "ask", TERRITORY, offer).action == "ask"


def test_only_a_sessions_own_worktree_is_workspace():
    own = STATE / "worktrees/a"
    territory = Territory((own,), STATE)
    assert territory.protection(own / "file") is None
    assert "own settings" in territory.protection(STATE / "worktrees/b/file")


def test_state_inside_the_workspace_is_protected_for_every_profile():
    territory = Territory((ROOT,), ROOT / "state/profiles/work")
    assert "own settings" in territory.protection(ROOT / "state/config.toml")
