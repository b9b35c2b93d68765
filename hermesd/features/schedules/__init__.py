"""Prompts that run later or repeatedly, each time in a new session."""

from hermesd.agent.feature import Application, Feature
from hermesd.agent.session import Session
from hermesd.core.config import Config
from hermesd.features.schedules.operations import OPERATIONS
from hermesd.features.schedules.scheduler import Scheduler, hand_over
from hermesd.features.schedules.tool import CronJob


class Schedules(Feature):
    toolset = "schedules"
    tools = (CronJob,)
    operations = OPERATIONS

    def __init__(self, app: Application) -> None:
        super().__init__(app)
        self._scheduler = Scheduler(app)

    async def opened(self, session: Session) -> None:
        if session.history.spec.serves == "schedule" and session.info.title:  # The daemon stopped during its run.
            await hand_over(session)

    async def tick(self, config: Config) -> None:
        self.has_work = await self._scheduler.tick()

    async def close(self) -> None:
        await self._scheduler.runs.stop()
