"""What a session has spent, in a form that stays small and can still be priced later."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable

import msgspec

from hookbus import Usage

from . import entries as j

_DAY = 86_400
# The lengths of a request, in tokens, past which some provider charges more for all of it.
_TIERS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)


class Spent(msgspec.Struct, frozen=True):
    """The sum of some calls that had the same prices. `time` is that of the first."""

    model: str
    time: float
    calls: int
    usage: Usage
    served_by: str | None = None


class Tally:
    """Sums model calls by what sets their prices: the model, provider and tier, the day and the request's length."""

    def __init__(self, spent: Iterable[tuple[str, Spent]] = ()) -> None:
        self.spent = dict(spent)

    def take(self, entries: Iterable[j.Entry]) -> None:
        for entry in entries:
            if type(entry) is j.Consulted:
                self._add(entry, None)
            elif type(entry) is j.Replied and not _never_began(entry):
                self._add(entry, entry.served_by)

    def _add(self, call: j.Consulted | j.Replied, served_by: str | None) -> None:
        usage = call.usage
        length = bisect_left(_TIERS, usage.total_tokens - usage.output_tokens)
        key = f"{call.time // _DAY:.0f} {length} {call.model} {served_by or ''}{usage.provider or ''}{usage.tier or ''}"
        earlier = self.spent.get(key) or Spent(call.model, call.time, 0, Usage())
        total = msgspec.structs.replace(earlier.usage + usage, provider=usage.provider, tier=usage.tier)
        self.spent[key] = Spent(call.model, earlier.time, earlier.calls + 1, total, served_by)


def _never_began(entry: j.Replied) -> bool:
    return entry.code is not None and not entry.usage.total_tokens
