"""The `hermesd` command."""

import importlib

import click

from hermesd import __version__
from hermesd.core.errors import HermesError

# Each command's module loads only when it is used.
_MODULES = {
    "run": "run",
    "setup": "setup",
    "doctor": "doctor",
    "sessions": "sessions",
    "grants": "sessions",
    "daemon": "daemon",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(importlib.import_module(f"hermesd.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (HermesError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="hermesd")
def cli() -> None:
    """A coding agent for your editor.

    Editors run `hermesd --stdio` (ACP) or `hermesd --lsp`. State lives in $HERMESD_HOME, by default ~/.hermesd.
    """
