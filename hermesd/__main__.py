"""Picks the relay or the command line before importing either, so that an editor waits for neither's imports."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    # Some LSP clients append --stdio to whatever they are told to run.
    if arguments and set(arguments) <= {"--stdio", "--lsp"}:
        from hermesd.relay.stdio import relay

        relay("lsp" if "--lsp" in arguments else "acp")
    else:
        from hermesd.cli.main import cli

        # An editor starts terminal authentication by adding arguments to the command that it always runs.
        cli([a for a in arguments if a != "--stdio"] if "setup" in arguments[:2] else arguments, prog_name="hermesd")


if __name__ == "__main__":
    main()
