"""Looks for the problems that a proposal would add, before it is written. Advice, with a time limit."""

from collections import defaultdict
from pathlib import Path

import anyio
from anyio import to_thread

from hermesd.agent.turn import Turn
from hermesd.languages import problems, syntax
from hermesd.languages.detection import ServerSpec
from hermesd.languages.problems import Report
from hermesd.tools.code import unsaved_beside
from hermesd.tools.tool import shown
from hermesd.workspace.proposal import Proposal


async def check(turn: Turn, proposal: Proposal) -> list[str]:
    """A paragraph for each file that something could check."""
    texts: dict[Path, tuple[str | None, str]] = {}
    groups: dict[tuple[ServerSpec, Path], dict[Path, tuple[str | None, str]]] = defaultdict(dict)
    for change in proposal.changes:
        if change.result and change.result.text is not None:
            path, specs = change.path, await turn.servers_for(change.path)
            if specs or syntax.can_check(path):
                texts[path] = change.texts
            for spec in specs:
                groups[spec, turn.territory.root_of(path)][path] = texts[path]
    reports: dict[Path, list[Report]] = defaultdict(list)

    async def ask(spec: ServerSpec, root: Path) -> None:
        proposed = groups[spec, root]
        unsaved = await unsaved_beside(turn, proposed)
        for path, report in (await turn.languages.check(spec, root, turn.env, proposed, unsaved)).items():
            reports[path].append(report)

    if groups:
        async with anyio.create_task_group() as group:
            for spec, root in groups:
                group.start_soon(ask, spec, root)
    for path, (old, new) in texts.items():
        # A server knows the project's version of the language, so its word stands alone.
        if syntax.can_check(path) and all(report.unknown for report in reports[path]):
            reports[path].append(await to_thread.run_sync(syntax.check, path, old, new))
    return [_paragraph(shown(turn.cwd, path), reports[path]) for path in texts if reports[path]]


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
