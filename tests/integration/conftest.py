from tests.support.yard_fixtures import *  # noqa: F403
