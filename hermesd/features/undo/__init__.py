"""Taking changes back, turn by turn, around whatever the user has done since."""

from hermesd.agent import Command, Feature
from hermesd.features.undo.commands import diff, redo, rewind, undo


class Undo(Feature):
    commands = (
        Command("undo", "Take back the last turn's edits", undo),
        Command("redo", "Restore what /undo took back", redo),
        Command("rewind", "Go back to an earlier prompt, files and conversation both", rewind, "number"),
        Command("diff", "Show everything that this session changed", diff),
    )
