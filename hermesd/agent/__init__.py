"""Sessions, turns, the loop, and the extension points. It knows no tool, no feature and no wire protocol."""
