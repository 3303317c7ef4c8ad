from contextlib import closing

import pytest

from edgecap.output import fields
from edgecap.service.history.events import Entry
from edgecap.service.history.keeping import Keeper


@pytest.fixture(scope="session")
def add(seen):
    """Store a caption that `seen` makes, and return its id."""

    def store(keeper, *labels, tower="tiny", **more):
        caption = seen(*labels, **more)
        entry = Entry(fields(caption, "0"), caption.jpeg, caption.embedding, tower)
        return keeper.add(entry, [], {})

    return store


@pytest.fixture
def keeper():
    with closing(Keeper(None, 30, 100)) as keeper:
        yield keeper
