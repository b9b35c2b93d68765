"""Subagents: the model hands work to further sessions, and gets their reports."""

from hermesd.agent.feature import Feature
from hermesd.features.delegation.tool import DelegateTask


class Delegation(Feature):
    toolset = "delegation"
    tools = (DelegateTask,)
