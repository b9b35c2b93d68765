"""Sessions, the turn loop, review, undo and compaction. Knows no wire protocol."""
