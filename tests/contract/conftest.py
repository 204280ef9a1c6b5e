import pytest

from tests.support.plans import Plan


@pytest.fixture
def subject(kind, tmp_path):
    return kind(tmp_path)


@pytest.fixture
def opened(subject, tmp_path):
    def open_plan(content, setup=None, **settings):
        return Plan(tmp_path / "yard", subject.make(content, **settings)).open(setup)

    return open_plan
