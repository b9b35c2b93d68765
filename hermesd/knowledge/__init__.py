"""Memory, skills, recall of past sessions, and drawing lessons. Knows no turn loop and no live session."""
