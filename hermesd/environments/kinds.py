"""Chooses the environment that `[terminal] backend` names. A new kind is one class, and one line here."""

import pkgutil

from hermesd.environments.environment import Environment, Site

# By name, so that a kind that is not in use is never imported.
_CLASSES = {
    "local": "local:Local",
    "sandbox": "sandbox:Sandbox",
    "ssh": "remote:Ssh",
    "docker": "remote:Docker",
    "apptainer": "remote:Apptainer",
}


def create(site: Site) -> Environment:
    """Makes an environment without opening it. It can already say where, and how confined, commands would run."""
    kind: type[Environment] = pkgutil.resolve_name(f"{__package__}.{_CLASSES[site.config.backend]}")
    return kind(site)
