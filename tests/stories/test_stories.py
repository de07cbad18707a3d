from collections import Counter

import pytest

from ..loops import LOOPS
from . import tell

ON_ANY_LOOP = {
    *("effect", "crash", "stop", "cancel", "steer", "fork", "no", "edit", "a tool's question", "a swallowed pause"),
    *("a swallowed cancel", "a failed @around", "handoff", "a final result", "a held answer", "a told prompt"),
    *("a dead letter", "a search"),
}


@pytest.mark.parametrize("on", LOOPS)
def test_no_story_violates_a_guarantee(on):
    seen = Counter()
    for seed in range(120):
        ledger = tell(seed, on)
        assert not ledger.violations, f"seed {seed}"
        seen += ledger.seen
    assert seen.keys() >= ON_ANY_LOOP | ({"Task.cancel", "asyncio.timeout"} if on == "asyncio" else set())
