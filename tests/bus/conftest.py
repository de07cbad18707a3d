import pytest

from hookbus import ErrorEvent, observer, open_bus

from ..support import shop

__all__ = ["shop"]


@pytest.fixture
async def bus():
    async with open_bus() as bus:
        yield bus


@pytest.fixture
def errors(bus):
    seen = []
    bus.subscribe(ErrorEvent, observer(seen.append, name="errors"))
    return seen
