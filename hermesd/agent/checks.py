"""Looks for the problems that a proposal would add, before it is written. Advice, with a time limit."""

from collections import defaultdict
from pathlib import Path

import anyio
from anyio import to_thread

from hermesd.agent.language_servers import servers_for, unsaved_beside
from hermesd.agent.tool import shown
from hermesd.agent.turn import Turn
from hermesd.languages import problems, syntax
from hermesd.languages.detection import ServerSpec
from hermesd.languages.problems import Problem, Report
from hermesd.policy.paths import leads_to_secret
from hermesd.workspace.proposal import Proposal

_Texts = dict[Path, tuple[str | None, str]]  # each file before and after
_COLD_START_S = 15


async def check(turn: Turn, proposal: Proposal) -> list[str]:
    """A paragraph for each file that something could check."""
    texts: _Texts = {}
    specs: dict[Path, list[ServerSpec]] = {}
    for change in proposal.changes:
        if change.result and change.result.text is not None:
            specs[change.path] = await servers_for(turn, change.path)
            if specs[change.path] or syntax.can_check(change.path):
                texts[change.path] = change.texts
    reports = await _reports(turn, texts, specs)
    return [_paragraph(shown(turn.cwd, path), reports[path]) for path in texts if reports[path]]


async def problems_at(turn: Turn, path: Path, text: str, lines: range) -> list[Problem]:
    """The problems that a file has on these lines, counted from 1."""
    reports = await _reports(turn, {path: (None, text)}, {path: await servers_for(turn, path)}, _COLD_START_S)
    return [problem for report in reports[path] for problem in report.added if problem.line in lines]


async def _reports(
    turn: Turn, texts: _Texts, specs: dict[Path, list[ServerSpec]], least_wait_s: float = 0
) -> dict[Path, list[Report]]:
    groups: dict[tuple[ServerSpec, Path], _Texts] = defaultdict(dict)
    for path in texts:
        for spec in specs[path]:
            groups[spec, turn.territory.root_of(path)][path] = texts[path]
    reports: dict[Path, list[Report]] = defaultdict(list)

    async def ask(spec: ServerSpec, root: Path) -> None:
        proposed = groups[spec, root]
        unsaved, wait_s = await unsaved_beside(turn, proposed), max(spec.wait_s, least_wait_s)
        for path, report in (
            await turn.session.services.languages.check(spec, root, turn.env, proposed, unsaved, wait_s)
        ).items():
            reports[path].append(report)

    if groups:
        async with anyio.create_task_group() as group:
            for spec, root in groups:
                group.start_soon(ask, spec, root)
    for path, (old, new) in texts.items():
        # A server knows the project's version of the language, so its word stands alone.
        if syntax.can_check(path) and all(report.unknown for report in reports[path]):
            reports[path].append(await to_thread.run_sync(syntax.check, path, old, new, not leads_to_secret(path)))
    return reports


def _paragraph(name: str, reports: list[Report]) -> str:
    added = sorted((problem for report in reports for problem in report.added), key=lambda problem: problem.line)
    clean = sorted(report.checker for report in reports if not report.unknown)
    lines = [
        f"{name}: not checked by {report.checker}, so unknown: {report.unknown}" for report in reports if report.unknown
    ]
    if added:
        lines.insert(0, f"New problems in {name}:\n{problems.listing(added)}")
    elif clean:
        lines.insert(0, f"{name}: no new problems ({', '.join(clean)}).")
    return "\n\n".join(lines)
