"""Random edits, on so few names that they keep meeting."""

import os

from hypothesis import strategies as st

from tests.support.trees import File, Folder, Link

paths = st.lists(st.sampled_from(["a", "a.b", os.fsdecode(b"\xff")]), min_size=1, max_size=3).map("/".join)
nodes = st.one_of(
    st.none(),
    st.builds(File, st.sampled_from(["", "x", "y", "x\r\n"]), st.sampled_from([0o644, 0o755])),
    st.builds(Link, st.sampled_from(["a", "..", "nowhere"])),
    st.builds(Folder, st.sampled_from([0o755, 0o700])),
)
edits = st.dictionaries(paths, nodes, min_size=2, max_size=6)
