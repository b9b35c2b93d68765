"""The terminal chat. What is finished goes to the scrollback, and what still changes is drawn above the input.

The other commands share `text` and `diffs`, so those import neither rich nor prompt_toolkit.
"""
