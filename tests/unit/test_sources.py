"""What an address stands for."""

import pytest

from planyard import sources
from planyard.errors import BadSource
from tests.support.trees import Folder, Link, write


@pytest.fixture
def root(tmp_path):
    bare = {"shop.git/HEAD": "", "shop.git/objects": Folder(), "shop.git/refs": Folder()}
    links = {"link": Link("my docs"), "loop": Link("loop")}
    return write(tmp_path, {"repo/.git": Folder(), "my docs/file": "", "日本/file": "", **bare, **links})


@pytest.mark.parametrize(
    ("typed", "address", "name", "strategies"),
    [
        ("repo/", "repo", "repo", ("git_worktree", "copy_on_write")),
        ("shop.git", "shop.git", "shop", ("git_worktree",)),
        ("repo/../link", "my docs", "my_docs", ("copy_on_write",)),
        ("日本", "日本", "source", ("copy_on_write",)),
    ],
)
def test_a_source_has_one_spelling_a_name_and_strategies(root, typed, address, name, strategies):
    assert sources.examine(sources.canonical(typed, root)) == sources.Source(str(root / address), name, strategies)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("missing", "does not exist"),
        ("my docs/file", "is not a folder"),
        ("loop", "leads nowhere|cannot be read"),
        ("x" * 300, "cannot be read"),
        ("\udcff", "not valid UTF-8"),
        ("https://me:secret@example.com/x", r"me:\*\*\*@example.com/x is a URL"),
    ],
    ids=range(6),
)
def test_what_cannot_be_a_source_is_refused_with_the_cause(root, typed, said):
    with pytest.raises(BadSource, match=said):
        sources.examine(sources.canonical(typed, root))
