from functools import partial

import pytest

from tests.support import programs
from tests.support.stores import s3, store

__all__ = ["s3", "store"]


@pytest.fixture
def ybunload(db):
    """Run the installed command against the test's database."""
    return partial(programs.run, "ybunload", "-d", db.uri)
