"""Text files and buffers, matching, proposals and how they land. Knows no model."""
