"""Small texts with many repeated lines and every kind of line ending, where diffs are at their most ambiguous."""

from hypothesis import strategies as st

ENDINGS = ["\n", "\r\n", "\r"]
_line = st.tuples(st.sampled_from(["", "a", "b", "  a", "}", "é😀", "a\fb"]), st.sampled_from(["\n", *ENDINGS]))
texts = st.tuples(st.lists(_line.map("".join), max_size=12), st.sampled_from(["", "", "a"])).map(
    lambda parts: "".join(parts[0]) + parts[1]
)
