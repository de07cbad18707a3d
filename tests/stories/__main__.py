"""python -m tests.stories COUNT [FIRST_SEED] [--loop asyncio|trio]"""

import argparse
import gc
import logging
import multiprocessing
from collections import Counter
from functools import partial

from ..loops import LOOPS
from . import tell

logging.disable()  # Subscribers fail on purpose.
gc.set_threshold(50_000)


def outcome(loop, seed):
    try:
        ledger = tell(seed, loop)
    except BaseException as error:
        return seed, [("the story broke off", repr(error))], Counter()
    return seed, [(rule, repr(details)) for rule, *details in ledger.violations], ledger.seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Tell random stories on every core, and list what they violate.")
    parser.add_argument("count", type=int)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--loop", choices=LOOPS, default="asyncio")
    parser.add_argument("--processes", type=int, help="By default, one for each core.")
    given = parser.parse_args()
    broken, seen = Counter(), Counter()
    with multiprocessing.Pool(given.processes) as pool:
        seeds = range(given.first_seed, given.first_seed + given.count)
        for seed, violations, happened in pool.imap_unordered(partial(outcome, given.loop), seeds, chunksize=20):
            seen += happened
            for rule, details in violations[:1]:
                broken[rule] += 1
                if broken[rule] <= 3:
                    print(f"seed {seed}: {rule}: {details}", flush=True)
    print(f"{given.count:,} stories, {broken.total():,} with a violation {dict(broken) or ''}")
    print(", ".join(f"{what}: {count:,}" for what, count in seen.most_common()))
    raise SystemExit(bool(broken))
