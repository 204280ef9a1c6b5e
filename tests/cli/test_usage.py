import os

import pytest


@pytest.mark.parametrize(
    ("words", "culprit"),
    [
        (["aply"], "aply"),
        (["open", "-r", "code="], "code="),
        (["open", "-r", ".", "--label", "team"], "KEY=VALUE"),
        (["open", "-r", ".", "--branch", "code=a", "--branch", "code=b"], "twice"),
        (["exec", "p-1", "make"], "after `--`"),
        (["apply"], "no plan"),
        (["wait", "p-1", "--timeout", "soon"], "soon"),
    ],
)
def test_a_mistake_is_named_without_starting_the_yard(own, words, culprit):
    ended = own(words[0], "--json", *words[1:], status=2)
    assert culprit in ended.err
    assert [list(each) for each in ended.objects] == [["error"]]
    assert list(own.home.iterdir()) == []


def test_the_bare_command_lists_the_commands(own):
    listed = own("-m", "planyard", program="python").out.split()
    assert {"checkpoint", "resolve", "gc"} <= set(listed)


def test_a_closed_pipe_ends_the_command_in_silence(own):
    reader, writer = os.pipe()
    os.close(reader)
    assert own("status", stdout=writer, status=141).err == ""
    os.close(writer)


def test_plan_ids_are_completed_without_starting_the_yard(own):
    for plan in ("p-abc", "p-abd", "other"):
        (own.home / "plans" / plan).mkdir(parents=True)
    assert "_PLANYARD_COMPLETE=zsh_complete" in own("completion", "zsh").out
    for command in ("apply", "exec"):
        typed = {"_PLANYARD_COMPLETE": "bash_complete", "COMP_WORDS": f"planyard {command} p-a", "COMP_CWORD": "2"}
        assert own(env=typed).out.split() == ["plain,p-abc", "plain,p-abd"]
    assert own.pids() == []


def test_config_is_checked_and_printed_without_starting_the_yard(own):
    config = own.home / "planyard.toml"
    config.write_text('[sandbox]\ncleanup = "never"\n')
    assert 'sandbox.cleanup = "never"' in own("config").out.splitlines()
    config.write_text('[sandbox]\ncleenup = "never"\n')
    assert "cleanup" in own("config", status=2).err
    assert [check["name"] for check in own.json("doctor", status=1)["checks"] if check["verdict"] == "failed"] == [
        "config"
    ]
    assert own.pids() == []


def test_without_git_the_yard_says_so_and_doctor_says_how_to_mend_it(own):
    nothing = {"PATH": str(own.folder)}
    assert "git is not on the PATH" in own("list", env=nothing, status=1).err
    assert "hint: install git 2.38 or newer" in own("doctor", env=nothing, status=1).out


def test_a_home_that_cannot_be_made_is_named(own):
    (own.folder / "file").touch()
    assert "PLANYARD_HOME" in own("list", env={"PLANYARD_HOME": "file/home"}, status=2).err


def test_the_demo_tells_its_story_and_leaves_nothing(own):
    scratch = own.folder / "scratch"
    scratch.mkdir()
    ended = own("demo", env={"TMPDIR": str(scratch)})
    for step in ("Rolled sale back", "Plan sale is applied", "Plan late is applied", "Plan posh is cancelled"):
        assert step in ended.out
    assert "shop: prices.txt" in ended.err
    assert list(scratch.iterdir()) == list(own.home.iterdir()) == []
