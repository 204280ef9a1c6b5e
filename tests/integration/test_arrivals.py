"""A plan's new host installs, includes and sets up for itself."""

import json

import pytest
import zstandard

from planyard.events import requests
from tests.support.postgres import postgres  # noqa: F401
from tests.support.repos import commit, git, make_repo
from tests.support.stepped_fleets import SteppedFleet
from tests.support.trees import texts, write

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres):  # noqa: F811
    with SteppedFleet(tmp_path_factory.mktemp("arrivals"), postgres.database(), names=["a", "longer"]) as fleet:
        yield fleet


@pytest.fixture
def project(tmp_path):
    return make_repo(tmp_path / "project", {".gitignore": "deps\nout\n.env*\n", "lock": "one", "app": "1"})


def opened(fleet, plan, more="", **keys):
    fleet.configure("\n".join([more, "[resources.code]", *(f"{key} = {json.dumps(keys[key])}" for key in keys)]))
    return done(fleet, plan, requests.OpenRequested, resources=["code"], host="a")


def done(fleet, plan, kind, **data):
    receipt = fleet.do(plan, kind, **data)
    assert receipt.error is None, receipt.error
    return receipt.outcome["data"]


def in_store(fleet):
    """What all of the store's objects hold."""
    objects = list((fleet.root / "store").glob("*/*/*"))
    assert objects
    return b"".join(zstandard.decompress(file.read_bytes()) for file in objects)


def test_the_new_host_installs_for_the_key_files_of_the_checkpoint(fleet, project):
    install = 'mkdir deps; cp lock deps/got; echo "$PWD" >deps/where; seq 100000 >deps/large'
    opened(fleet, "p-install", source=str(project), install=install, install_key=["lock"], setup="echo 1 >deps/client")
    first = done(fleet, "p-install", requests.CheckpointRequested)["checkpoint"]["id"]
    commit(project, {"lock": "two"})
    done(fleet, "p-install", requests.RefreshRequested)
    write(fleet.folder("p-install"), {"app": "2", "deps/patched": "by the agent"})

    moved = done(fleet, "p-install", requests.MoveRequested, host="longer")

    deps, newest = texts(fleet.folder("p-install") / "deps"), fleet.plan("p-install").checkpoints[-1].id
    assert (deps["got"], deps["where"], deps["client"]) == ("two", f"{fleet.folder('p-install')}\n", "1\n")
    assert [warning.split(" did not")[0] for warning in moved["warnings"]] == ["'code': the plan's changes to deps"]
    assert b"99999\n100000" not in in_store(fleet)
    done(fleet, "p-install", requests.RollbackRequested, checkpoint=first)
    assert (fleet.folder("p-install") / "deps/got").read_text() == "one"
    done(fleet, "p-install", requests.RollbackRequested, checkpoint=newest)
    done(fleet, "p-install", requests.ApplyRequested, expect=newest)
    assert git(project, "show", "--format=", "--name-only", "main") == "app"


def test_ports_databases_and_paths_lead_to_the_new_host(fleet, project, postgres):  # noqa: F811
    database = postgres.database()
    write(project, {".env": f"DATABASE_URL={database}\n"})
    keys = {"include": [".env"], "ports": ["web"], "with": ["db"], "setup": 'mkdir out; echo "$PWD" >out/where'}
    opened(fleet, "p-ports", f'[resources.db]\nsource = "{database}"', source=str(project), **keys)

    def settings(plan):
        return f"PORT={plan.ports['WEB']}\nDB={plan.sandboxes['db'].url}\n"

    write(fleet.folder("p-ports"), {".env.local": (old := settings(fleet.plan("p-ports")))})
    earlier = done(fleet, "p-ports", requests.CheckpointRequested)["checkpoint"]["id"]
    write(fleet.folder("p-ports"), {".env.local": None, "app": "2"})

    assert done(fleet, "p-ports", requests.MoveRequested, host="longer")["warnings"] == []

    done(fleet, "p-ports", requests.RollbackRequested, checkpoint=earlier)
    plan, files = fleet.plan("p-ports"), texts(fleet.folder("p-ports"))
    assert files[".env.local"] == settings(plan) != old
    assert plan.sandboxes["db"].url.partition("?")[0].rpartition("/")[2] in files[".env"]
    assert files["out/where"] == f"{fleet.folder('p-ports')}\n"
