"""What holds for every sandbox that has a path."""

import os
import socket
import subprocess
from itertools import product

import pytest

from planyard.errors import BusinessRuleViolation, Conflict, LimitExceeded, PlanyardError
from tests.contract.subjects import FILE_SUBJECTS
from tests.support.plans import Plan, conflicts
from tests.support.repos import git, make_repo
from tests.support.trees import File, Folder, Link, texts, tree, write

pytestmark = pytest.mark.parametrize("kind", FILE_SUBJECTS, ids=lambda kind: kind.strategy)

SHAPES = {
    "nothing": lambda name: {name: None},
    "file": lambda name: {name: "text"},
    "program": lambda name: {name: File("text", 0o755)},
    "link": lambda name: {name: Link("text")},
    "empty": lambda name: {name: Folder()},
    "folder": lambda name: {f"{name}/deep/file": "inside"},
}
ODD_NAMES = [
    os.fsdecode(b"caf\xe9"),
    "new\nline",
    "-rf",
    ":(top)x",
    " space ",
    "tab\t\"'\\",
    "*",
    "é/ü",
    "a.lock",
]


def stamps(root):
    return {name: ((found := (root / name).lstat()).st_ino, found.st_ctime_ns) for name in tree(root)}


def test_every_change_of_file_type_is_rolled_back_and_applied(subject, opened):
    names = {f"{old}-to-{new}": (old, new) for old, new in product(SHAPES, repeat=2)}
    plan = opened({path: node for name, (old, _) in names.items() for path, node in SHAPES[old](name).items()})
    start = tree(plan.path)
    for name, (_, new) in names.items():
        write(plan.path, {name: None})
        write(plan.path, SHAPES[new](name))
    changed = tree(plan.path)

    present = plan.rollback()
    assert tree(plan.path) == start
    plan.rollback(present)
    assert tree(plan.path) == changed
    subject.restart(plan)
    assert tree(plan.path) == changed
    assert {"file-to-link", "folder-to-file"} <= {change.path for change in plan.diff().changes}
    before = subject.exact_source()
    change = plan.prepared()
    change.commit()
    assert subject.carried(tree(subject.source)) == subject.carried(changed)
    change.undo()
    assert subject.exact_source() == before


def test_names_of_any_bytes_are_rolled_back_and_applied(subject, opened):
    names = [*ODD_NAMES, "x" * subject.longest_name]
    plan = opened({f"old/{name}": "old" for name in names})
    start = tree(plan.path)
    write(plan.path, {"old": None} | {name: name for name in names})
    changed, present = tree(plan.path), plan.rollback()
    assert tree(plan.path) == start
    plan.rollback(present)
    assert "caf\\xe9" in plan.diff().model_dump_json().replace("\\\\", "\\")
    plan.apply()
    assert tree(subject.source) == changed


def test_what_did_not_change_is_not_touched(subject, opened):
    plan = opened({"same/file": "1", "same/link": Link("file"), "other": "2"})
    before = stamps(plan.path / "same"), stamps(subject.source / "same")
    write(plan.path, {"other": "edited"})
    plan.rollback(plan.rollback())
    plan.apply()
    assert (stamps(plan.path / "same"), stamps(subject.source / "same")) == before


def test_a_checkpoint_leaves_a_nested_repository_alone_and_a_rollback_restores_it(opened):
    plan = opened({"a": "1"})
    nested = make_repo(plan.path / "vendor", {"lib": "code"})
    before, head = (tree(plan.path), stamps(plan.path)), git(nested, "rev-parse", "HEAD")
    checkpoint = plan.checkpoint()
    assert (tree(plan.path), stamps(plan.path)) == before
    write(plan.path, {"vendor": None})
    plan.rollback(checkpoint)
    assert (tree(plan.path), git(nested, "rev-parse", "HEAD")) == (before[0], head)


def test_edits_made_by_shell_commands_are_rewound(opened):
    plan = opened({"a": "1", "b": "2", "c/d": "3"})
    start = tree(plan.path)
    subprocess.run(["sh", "-c", "echo x >>a; mv c e; ln b hard; chmod 600 b; mkdir -p f/g"], cwd=plan.path, check=True)
    plan.rollback()
    assert tree(plan.path) == start


def test_a_process_standing_in_the_sandbox_sees_the_restored_files(opened):
    plan = opened({"src/a": "old"})
    write(plan.path, {"src/a": "new", "src/b": "new"})
    command = ["sh", "-c", "read _; ls; cat a"]
    with subprocess.Popen(command, cwd=plan.path / "src", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        plan.rollback()
        assert shell.communicate(b"\n")[0] == b"a\nold"


def test_modes_and_read_only_folders_are_restored(opened):
    plan = opened({"a": "1"})
    write(plan.path, {"cache/mod/x": File("1", 0o444), "a": File("1", 0o600), "shared": Folder(0o2775)})
    write(plan.path, {"cache/mod": Folder(0o555), "cache": Folder(0o500)})
    saved, checkpoint = tree(plan.path), plan.checkpoint()
    write(plan.path, {"cache/mod": Folder(), "cache/mod/x": None, "cache/mod/y": "2", "shared": Folder(0o700)})
    write(plan.path, {"cache/mod": Folder(0o555)})
    plan.rollback(checkpoint)
    assert tree(plan.path) == saved
    plan.rollback()
    assert tree(plan.path) == {"a": File(b"1")}
    plan.rollback(checkpoint)
    assert tree(plan.path) == saved


def test_clean_up_removes_read_only_folders(opened):
    plan = opened({"a": "1"})
    write(plan.path, {"go/pkg/x": File("1", 0o444), "go/pkg": Folder(0o000), "go": Folder(0o555)})
    plan.manager.cleanup_all()
    assert list(plan.site.home.plans.iterdir()) == []


def test_edits_of_one_size_in_quick_succession_with_the_time_set_back_are_all_seen(subject, opened):
    plan = opened({"a": "0"})
    file = plan.path / "a"
    times, checkpoints = (file.stat().st_atime_ns, file.stat().st_mtime_ns), {}
    for text in "1234":
        file.write_text(text)
        os.utime(file, ns=times)
        checkpoints[text] = plan.checkpoint()
    plan.apply()
    assert texts(subject.source) == {"a": "4"}
    for text, checkpoint in checkpoints.items():
        plan.rollback(checkpoint)
        assert texts(plan.path) == {"a": text}


def test_sockets_and_pipes_are_skipped_and_block_nothing(subject, opened, monkeypatch):
    plan = opened({"a": "1"})
    write(plan.path, {"run/log": "text", "a": None})
    monkeypatch.chdir(plan.path)
    for name in ("pipe", "run/pipe", "a"):
        os.mkfifo(name, 0o644)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("run/socket")
    present = plan.rollback()
    assert tree(plan.path) == {"a": File(b"1"), "pipe": "prw-r--r--"}
    plan.rollback(present)
    plan.apply()
    assert tree(subject.source) == {"run": Folder(), "run/log": File(b"text")}


def test_large_files_are_restored_and_applied(subject, opened):
    large = bytes(range(256)) * 9000
    plan = opened({"large": large})
    write(plan.path, {"large": large + b"more"})
    present = plan.rollback()
    assert tree(plan.path) == {"large": File(large)}
    plan.rollback(present)
    assert [change.patch for change in plan.diff().changes] == ["large: too large to show\n"]
    plan.apply()
    assert tree(subject.source) == {"large": File(large + b"more")}


def test_passing_the_disk_limit_is_refused_by_name(subject, tmp_path):
    plan = Plan(tmp_path / "yard", subject.make({"a": "1"}), disk_limit=10_000).open()
    write(plan.path, {"huge": "x" * 20_000})
    with pytest.raises(LimitExceeded, match="huge"):
        plan.checkpoint()


def test_the_disk_limit_is_on_the_plans_work_and_not_on_its_start(subject, tmp_path):
    plan = Plan(tmp_path / "yard", subject.make({"huge": "x" * 20_000}), disk_limit=10_000).open()
    write(plan.path, {"small": "1"})
    plan.apply()
    assert texts(subject.source).keys() == {"huge", "small"}


def test_excluded_files_are_neither_restored_nor_applied(subject, opened):
    plan = opened({"a": "1", "cache/old": "1"}, exclude=("cache/", "*.log"))
    write(plan.path, {"a": "2", "cache/old": "2", "cache/new": "2", "new/x": "2", "new/x.log": "2"})
    present = plan.rollback()
    assert texts(plan.path) == {"a": "1", "cache/old": "2", "cache/new": "2", "new/x.log": "2"}
    plan.rollback(present)
    plan.apply()
    assert texts(subject.source) == {"a": "2", "cache/old": "1", "new/x": "2"}


def test_a_rollback_that_would_have_to_remove_excluded_files_is_refused(opened):
    plan = opened({"a": "1"}, exclude=("*.log",))
    write(plan.path, {"a/x.log": "precious"})
    with pytest.raises(BusinessRuleViolation, match="a cannot be restored"):
        plan.rollback()
    assert texts(plan.path) == {"a/x.log": "precious"}


def test_included_files_are_copied_and_restored_but_never_applied(subject, tmp_path):
    plan = Plan(tmp_path / "yard", subject.make({".gitignore": ".env\nconf\n"}, include=(".env", "conf/keys")))
    source = texts(write(subject.source, {".env": "secret", "conf/keys/k": "key"}))
    assert texts(plan.open().path) == source
    write(plan.path, {".env": "edited"})
    assert (plan.apply().left_out, texts(subject.source)) == ([".env"], source)
    plan.rollback()
    assert texts(plan.path) == source


def test_what_setup_did_is_part_of_the_start_and_is_not_applied(subject, opened):
    by_setup = {"lock": "by setup", "gone": None, "build/out": "built", "build/taken": "built"}
    plan = opened({"a": "1", "lock": "1", "gone": "1"}, setup=lambda plan: write(plan.path, by_setup))
    start = tree(plan.path)
    write(plan.path, {"a": "2", "build/mine": "2", "build/taken": "2"})
    present = plan.rollback()
    assert tree(plan.path) == start
    plan.rollback(present)
    plan.apply()
    assert texts(subject.source) == {"a": "2", "lock": "1", "gone": "1", "build/mine": "2", "build/taken": "2"}


def test_an_edit_on_top_of_setups_is_refused_by_name(opened):
    plan = opened({"lock": "1"}, setup=lambda plan: write(plan.path, {"lock": "by setup"}))
    write(plan.path, {"lock": "by the plan"})
    with pytest.raises(Conflict) as raised:
        plan.apply()
    assert conflicts(raised) == {"lock": "changed_by_setup"}


def test_no_symlink_is_followed_out_of_the_sandbox(subject, opened, tmp_path):
    outside = write(tmp_path / "outside", {"a": "outside"})
    before = tree(outside), stamps(outside)
    plan = opened({"folder/a": "1", "link": Link(str(outside))})
    start = tree(plan.path)
    write(plan.path, {"folder": Link(str(outside)), "link/a": "mine"})
    changed, present = tree(plan.path), plan.rollback()
    assert tree(plan.path) == start
    plan.rollback(present)
    plan.apply()
    plan.manager.cleanup_all()
    assert (tree(subject.source), (tree(outside), stamps(outside))) == (changed, before)


@pytest.mark.parametrize("late", [False, True], ids=["before the apply", "during it"])
def test_a_source_folder_that_became_a_symlink_is_not_written_through(subject, opened, tmp_path, late):
    outside = write(tmp_path / "outside", {"a": "1"})
    plan = opened({"folder/a": "1"})
    write(plan.path, {"folder/a": "2", "folder/b": "2"})
    plan.journal.on_begin = [lambda: write(subject.source, {"folder": Link(str(outside))})]
    if not late:
        plan.journal.on_begin.pop()()
    with pytest.raises(Conflict):
        plan.apply()
    assert texts(outside) == {"a": "1"}


def test_a_sandbox_replaced_by_a_symlink_is_refused_and_only_the_link_is_removed(subject, opened, tmp_path):
    outside = write(tmp_path / "outside", {"x": "outside"})
    plan = opened({"a": "1"})
    subject.remove_sandbox(plan)
    plan.path.symlink_to(outside)
    for step in (plan.checkpoint, plan.rollback, plan.apply):
        with pytest.raises(PlanyardError, match="deleted or replaced"):
            step()
    plan.manager.cleanup_all()
    assert texts(outside) == {"x": "outside"}


def test_a_deleted_sandbox_is_not_applied_and_a_rollback_brings_it_back(subject, opened):
    plan = opened({"a/b": "1"})
    before = subject.exact_sandbox(plan), subject.exact_source()
    subject.remove_sandbox(plan)
    if subject.comes_back_by_itself:
        plan.apply()
    else:
        with pytest.raises(PlanyardError, match="deleted or replaced"):
            plan.apply()
    plan.rollback()
    assert (subject.exact_sandbox(plan), subject.exact_source()) == before


def test_deleting_a_folder_spares_what_others_added_to_it(subject, opened):
    plan = opened({"folder/deep/a": "1", "folder/b": "1"})
    write(plan.path, {"folder": None})
    write(subject.source, {"folder/deep/theirs": "new"})
    plan.apply()
    assert texts(subject.source) == {"folder/deep/theirs": "new"}


def test_replacing_a_folder_that_others_added_to_is_a_conflict(subject, opened):
    plan = opened({"folder/a": "1"})
    write(plan.path, {"folder": "a file now"})
    write(subject.source, {"folder/theirs": "new"})
    with pytest.raises(Conflict):
        plan.apply()
    assert texts(subject.source) == {"folder/a": "1", "folder/theirs": "new"}


def test_an_edit_made_during_a_rollback_is_saved_with_the_present(opened):
    plan = opened({"a": "1"})
    write(plan.path, {"a": "2"})
    plan.journal.on_begin = [lambda: write(plan.path, {"a": "late"})]
    present = plan.rollback()
    assert texts(plan.path) == {"a": "1"}
    plan.rollback(present)
    assert texts(plan.path) == {"a": "late"}


def test_diff_shows_lines_modes_and_binary_files(opened):
    plan = opened({"text": "one\ntwo\n", "run": "x\n", "gone": "x\n"})
    write(plan.path, {"text": "one\n2", "run": File("x\n", 0o755), "gone": None, "new/image": b"\0"})
    assert [tuple(change.model_dump().values())[:5] for change in plan.diff().changes] == [
        ("gone", "deleted", 0, 1, "--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n"),
        ("new/image", "added", None, None, "new/image: binary file\n"),
        ("run", "modified", 0, 0, "run: -rw-r--r-- -> -rwxr-xr-x\n"),
        (
            "text",
            "modified",
            1,
            1,
            "--- a/text\n+++ b/text\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n\\ No newline at end of file\n",
        ),
    ]
