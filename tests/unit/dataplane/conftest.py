from contextlib import aclosing

import pytest

from tandem.dataplane.http import client
from tests.unit.dataplane.pods import Pods


@pytest.fixture
async def pods():
    async with aclosing(Pods()) as started:
        yield started


@pytest.fixture
async def http():
    async with aclosing(client(timeout=30)) as made:
        yield made
