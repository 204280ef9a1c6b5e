"""pytest-celery's `celery_setup` on local processes, and sources for plans to work on."""

import pytest
from pytest_celery import CeleryBrokerCluster, CeleryTestBroker, CeleryTestWorker, CeleryWorkerCluster

from tests.support.repos import make_repo
from tests.support.trees import write
from tests.support.yards import RIGGED_WORKER, RunningYard


@pytest.fixture(scope="session")
def running_yard(tmp_path_factory):
    with RunningYard(tmp_path_factory.mktemp("yard") / "a home", worker=RIGGED_WORKER) as yard:
        yield yard


@pytest.fixture
def celery_broker_cluster(running_yard):
    return CeleryBrokerCluster(CeleryTestBroker(running_yard.broker))


@pytest.fixture
def celery_backend_cluster():
    """Outcomes are events, so there is no result backend."""


@pytest.fixture
def celery_worker_cluster(running_yard, celery_setup_app):
    return CeleryWorkerCluster(CeleryTestWorker(running_yard.worker, celery_setup_app))


@pytest.fixture
def yard(running_yard, celery_setup):
    running_yard.start()
    assert celery_setup.ready()
    yield running_yard
    running_yard.reset()


@pytest.fixture
def repo(tmp_path):
    make_repo(tmp_path / "repo", {"app.py": "one\n", ".gitignore": ".env\nbuild/\n"})
    return tmp_path / "repo"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder").mkdir()
    write(tmp_path / "folder", {"a.txt": "a\n", "b.txt": "b\n"})
    return tmp_path / "folder"
