"""The features and tools that the runtime has installed, and which of the tools a session may use."""

import operator
from collections.abc import Iterable, Sequence

from msgspec import Struct

from hermesd.agent import toolsets
from hermesd.agent.feature import Feature
from hermesd.agent.registry import Registry
from hermesd.agent.session import Session
from hermesd.agent.tool import Listing


class Installed(Struct):
    """The daemon's features and tools, which the runtime fills in."""

    features: Sequence[Feature] = ()
    listings: Sequence[Listing] = ()  # the tools that do not depend on the session

    @property
    def late_toolsets(self) -> list[str]:
        """The toolsets whose tools are only known within a session."""
        return [feature.toolset for feature in self.features if feature.toolset and not feature.tools]


class _Chosen(Struct):
    """A session's tools, with what they were chosen from."""

    sources: Sequence[object] = ()
    registry: Registry = Registry(())


def features(session: Session) -> Sequence[Feature]:
    return session.services.state(Installed).features


def all_tools(session: Session) -> list[Listing]:
    """Returns every tool that the session knows of, on or off."""
    own = (listing for feature in features(session) for listing in feature.tools_of(session))
    return [*session.services.state(Installed).listings, *own]


def tools(session: Session) -> Registry:
    """Returns the tools that are on."""
    chosen, history, config = session.state(_Chosen), session.history, session.config
    sources = history.tools, history.spec, config, session.project, *(x.tools_of(session) for x in features(session))
    if not chosen.sources or any(map(operator.is_not, sources, chosen.sources)):
        listings = [x for x in all_tools(session) if history.spec.serves == "owner" or not x.owner_only]
        switches = toolsets.switches(config.tools, (session.project, session.info.cwd), history.tools)
        switches += [(name, False) for name in history.spec.withheld]
        chosen.sources, chosen.registry = sources, Registry(toolsets.select(listings, config.tools, switches))
    return chosen.registry


async def wait_for_tools(session: Session) -> None:
    for feature in features(session):
        await feature.wait_for_tools(session)


def check_names(session: Session, names: Iterable[str]) -> None:
    """Raises InvalidInput for a name that is no tool and no toolset."""
    toolsets.check(names, all_tools(session), session.config.tools, session.services.state(Installed).late_toolsets)
