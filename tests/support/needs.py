import os

import pytest


def unavailable(reason):
    """Skips the test, except in CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("PERDURE_REQUIRE_ALL") else pytest.skip)(reason)
