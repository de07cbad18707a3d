"""Random stories, checked against books that each story keeps for itself.

A story draws subscribers, a model's calls, a reviewer's answers, stops, restarts and crashes from its seed. Most are of
one session, and every tenth is of peers that prompt each other. `python -m tests.stories 100000 --loop asyncio` tells
any number of them.
"""

import random
from unittest import mock

import trio.testing

from ..loops import run
from .peers import Peers
from .story import Story


def tell(seed, loop):
    """Return the story's ledger."""
    story = Story(seed) if seed % 10 else Peers(seed)
    # Trio's own switches for a repeatable schedule, which Hypothesis uses too.
    with mock.patch.multiple(trio._core._run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=random.Random(seed)):
        try:
            run(loop, story.tell, clock=trio.testing.MockClock(autojump_threshold=0))
        except BaseException as error:
            error.add_note(f"The seed was {seed}.")
            raise
    return story.ledger
