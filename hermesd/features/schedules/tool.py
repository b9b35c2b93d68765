"""cronjob."""

from pathlib import Path
from typing import Annotated, Literal

from anyio import to_thread
from msgspec import Meta

from hermesd.agent.tool import Call, Outcome, Tool
from hermesd.agent.turn import Turn
from hermesd.core.entries import CallView
from hermesd.core.errors import InvalidInput
from hermesd.core.text import one_line
from hermesd.policy import scheduled
from hermesd.policy.gate import Acts, Effect, Reads
from hermesd.store import schedules
from hermesd.store.schedules import Schedule


class CronJob(Tool, frozen=True, rename={"label": "name"}):
    """Schedule a prompt to run later or repeatedly, in this folder. Each run is a new session that knows only the
    prompt. It may read, and run the commands in allow; edits and all else wait for the user. schedule is a cron
    expression, "every 2h", "in 30m" or an ISO time."""

    name = "cronjob"
    listed = False
    alone = True
    owner_only = True
    scriptable = False
    action: Literal["create", "list", "pause", "resume", "run", "remove"]
    job_id: str | int = ""
    prompt: str = ""
    schedule: str = ""
    label: str = ""
    timezone: Annotated[str, Meta(description="Such as Europe/Berlin; default the user's")] = ""
    allow: Annotated[tuple[str, ...], Meta(description="Commands, host:NAME for the web, or tool:NAME")] = ()

    def view(self, cwd: Path) -> CallView:
        return CallView(one_line(f"Schedule: {self.action} {self.label or self.job_id}", 100))

    async def effect(self, turn: Turn) -> Effect:
        if self.action == "list":
            return Reads()
        schedule = await (self._new(turn) if self.action == "create" else self._find(turn))
        return Acts(f"{self.action.capitalize()} this schedule:\n{scheduled.described(schedule)}")

    async def run(self, call: Call) -> Outcome:
        turn = call.turn
        if self.action == "list":
            return Outcome("\n\n".join(map(scheduled.described, await self._here(turn))) or "No schedules here.")
        if self.action == "create":
            return Outcome(scheduled.described(await schedules.add(turn.database, await self._new(turn))))
        return Outcome(await scheduled.manage(turn.database, await self._find(turn), self.action))

    async def _new(self, turn: Turn) -> Schedule:
        wanted = scheduled.Request(self.prompt, self.schedule, self.label, self.timezone, self.allow)
        return await to_thread.run_sync(scheduled.plan, wanted, turn.session.folder, turn.home, turn.env)

    async def _here(self, turn: Turn) -> list[Schedule]:
        return [
            x
            for x in await schedules.every(turn.database)
            if Path(x.cwd).is_relative_to(turn.project) or Path(x.cwd) == turn.session.folder
        ]

    async def _find(self, turn: Turn) -> Schedule:
        schedule = await schedules.find(turn.database, str(self.job_id or self.label))
        if schedule.id not in [x.id for x in await self._here(turn)]:
            raise InvalidInput("That schedule belongs to another project.")
        return schedule
