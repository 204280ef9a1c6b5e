"""Runs the fenced blocks of the README and the docs, a page at a time, on throwaway resources."""

import inspect
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

import planyard
from planyard.config import Config

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

# By page and words in the block.
NOT_RUN = {
    ("README.md", "pip install"): "installs planyard",
    ("README.md", "planyard init"): "would give the page's repository a config; a test below runs it by itself",
    ("contributing.md", "make lint"): "runs these tests",
    ("agents.md", "hooks install"): "would edit the user's settings; cli/test_hooks.py runs it in a home of its own",
    ("api.md", "curl"): "needs a fleet's server, as the tests of the API have",
    ("api.md", "urn:planyard:error"): "an answer, not a command",
    ("api.md", "event: pulse"): "a message of the event stream, not a command",
    ("architecture.md", "─►"): "a diagram",
    ("cli.md", "MEASURED"): "what a command prints; cli/test_watching.py checks such lines",
    ("databases.md", "manage.py"): "needs a Django project on PostgreSQL",
    ("databases.md", "IS_TEMPLATE"): "for the administrator of a PostgreSQL server",
    ("databases.md", "ALTER ROLE"): "for the administrator of a PostgreSQL server",
    ("diffs.md", "rows of users"): "what a command prints; cli/test_rows.py checks such lines",
    ("diffs.md", "5 changed"): "what a command prints; cli/test_diffs.py checks such lines",
    ("events.md", "examples/subscriber.py"): "never ends; integration/test_operations.py runs it",
    ("operations.md", "ACL SETUSER"): "integration/test_operations.py reads these rules and runs them",
    ("quickstart.md", "pip install"): "installs planyard",
    ("recipes.md", "create_deep_agent"): "needs deepagents; .ci/frameworks runs it",
    ("recipes.md", "function_tool"): "needs openai-agents; .ci/frameworks runs it",
    ("recipes.md", "docker run"): "needs a container engine",
    ("server.md", "planyard serve"): "starts a fleet, as the tests of server mode do",
    ("server.md", "PLANYARD_URL="): "needs that fleet",
    ("server.md", "planyard move"): "needs a fleet with a store; integration/test_moves.py moves and drains",
    ("server.md", "--expect c-3"): "needs a fleet that has lost a host, as in integration/test_moves.py",
    ("strategies.md", "all checkouts share"): "what a command prints; sandbox/test_git_shared.py checks such lines",
}
# What a page takes for granted.
BEFORE = {
    ("cli.md", "console"): "cd repo",
    ("events.md", "console"): "planyard list; socket=$(planyard status --json | grep -o 'unix://[^\"]*' | cut -c8-)",
    ("events.md", "python"): """
import datetime, standardwebhooks
secret, body, now = "whsec_" + "A" * 32, "{}", datetime.datetime.now(datetime.UTC)
signature = standardwebhooks.Webhook(secret).sign("1", now, body)
headers = {"webhook-id": "1", "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}
""",
    ("quickstart.md", "console"): "export GIT_{AUTHOR,COMMITTER}_{NAME=Test,EMAIL=test@example.com}",
}
# What a page says that its commands achieve, as commands that fail otherwise.
AFTER = {
    ("quickstart.md", "console"): """
test "$(sh hello.sh) $(sh french.sh) $(sh german.sh)" = "Hello, world Bonjour Hallo"
test "$(git rev-list --count HEAD)" = 5
grep -q 'gate = "make test"' .planyard.toml
""",
}
AGENT = '#!/bin/sh\necho "$*" >> "work-$PLANYARD_PLAN"\n'
STAND_INS = {"my-agent": AGENT, "claude": AGENT, "codex": AGENT, "npm": "#!/bin/sh\nexec sleep 60\n"}
# How many plans of each page land an agent's work.
LANDINGS = {"README.md": 3, "cli.md": 2, "forks.md": 3, "python.md": 1, "recipes.md": 4}


class Block(NamedTuple):
    page: str
    language: str
    text: str

    @property
    def excuses(self):
        return [(page, words) for page, words in NOT_RUN if page == self.page and words in self.text]


BLOCKS = [
    Block(name, *found)
    for name, text in PAGES.items()
    for found in re.findall(r"^ *```(\w*)\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL)
]
RUN = [block for block in BLOCKS if block.language in {"console", "python"} and not block.excuses]


def texts(language, page=None, blocks=BLOCKS):
    return [each.text for each in blocks if each.language == language and page in {None, each.page}]


def test_each_block_is_run_or_loaded_or_named_with_a_reason():
    unread = [each for each in BLOCKS if each not in RUN and each.language not in {"toml", "json"} and not each.excuses]

    assert unread == []
    assert sorted(excuse for each in BLOCKS for excuse in each.excuses) == sorted(NOT_RUN)


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")

    assert broken == []


def test_every_toml_block_is_a_config_and_every_json_block_is_json():
    assert all(Config.model_validate(tomllib.loads(text)) for text in texts("toml"))
    entries = [found["mcpServers"] for found in map(json.loads, texts("json")) if "mcpServers" in found]
    assert entries == [{"planyard": {"command": "planyard", "args": ["mcp"]}}] * 2


def test_the_python_page_lists_exactly_the_public_names_and_their_methods():
    table = PAGES["python.md"].partition("## Public names")[2]
    rows = [[re.findall(r"`(\w+)`", cell) for cell in row] for row in re.findall(r"\n\| (`.*?) \| (.*) \|", table)]

    assert sorted(name for names, _ in rows for name in names) == sorted(planyard.__all__)
    for (name, *_), members in rows[:2]:
        assert {each for each, _ in inspect.getmembers(getattr(planyard, name)) if each[0] != "_"} <= set(members)


@pytest.fixture
def reader(cli):
    """A folder with what the pages name, and stand-ins for the agents."""
    cli("list")  # so that the yard does not start with the stand-ins
    programs = cli.directory("bin", STAND_INS)
    for program in programs.iterdir():
        program.chmod(0o755)
    cli.env["PATH"] = f"{programs}{os.pathsep}{cli.env['PATH']}"
    repo = cli.repository("repo")
    cli.git(repo, "add", shutil.copy(programs / "my-agent", repo / "edit.sh"))
    cli.git(repo, "commit", "-qm", "Add a script")
    for name in ("api", "web"):
        shutil.copytree(repo, cli.folder / name)
    for name in ("folder", "assets"):
        cli.directory(name)
    with closing(sqlite3.connect(cli.folder / "app.db")) as database:
        database.execute("CREATE TABLE users (id INTEGER PRIMARY KEY)")
    yield cli
    (cli.home / "planyard.toml").unlink(missing_ok=True)


@pytest.mark.parametrize("page", sorted({block.page for block in RUN}))
def test_a_pages_commands_and_code_work(reader, page):
    if page == "recipes.md":
        config = "\n".join(texts("toml", page)).replace("/srv/", f"{reader.folder}/")
        # Installing a project's packages takes long, and a network.
        (reader.home / "planyard.toml").write_text(re.sub(r"(?m)^(install|setup|gate) = .*", r'\1 = "true"', config))

    for language, interpreter in {"console": ["bash", "-euc"], "python": [sys.executable, "-c"]}.items():
        if blocks := texts(language, page, RUN):
            parts = [BEFORE.get((page, language), ""), *blocks, AFTER.get((page, language), "")]
            program = re.sub(r"(?m)^\$ ", "", "\n".join(parts))
            ended = subprocess.run(
                [*interpreter, program],
                cwd=reader.folder,
                env=reader.env,
                capture_output=True,
                timeout=200,
                check=False,
            )
            assert ended.returncode == 0, ended.stderr.decode()

    assert len(list(reader.folder.glob("*/work-*"))) == LANDINGS.get(page, 0)


def test_the_readmes_opening_lands_an_agents_work(reader):
    [opening] = [text for text in texts("console", "README.md") if "planyard init" in text]
    repo = reader.folder / "repo"

    subprocess.run(["bash", "-euc", re.sub(r"(?m)^\$ ", "", opening)], cwd=repo, env=reader.env, check=True)

    assert reader.git(repo, "show", "--name-only", "--format=").startswith("work-")
