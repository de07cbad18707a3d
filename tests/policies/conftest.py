import pytest

from actors import tool


@pytest.fixture
def ran():
    return []


@pytest.fixture
def work(ran):
    @tool
    async def work(n: int = 0) -> str:
        """Do a piece of work."""
        ran.append(n)
        return f"did {n}"

    return work
