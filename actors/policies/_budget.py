"""`Budget`, and `Price` for the models that genai-prices lacks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from hookbus import AfterModelCallEvent, BeforeModelCallEvent, Reason, Usage, guard, observer

from .._extras import needs
from .._prices import cost
from . import _options as check
from ._policy import Policy, Subscribers, digest, notes


class Price(msgspec.Struct, frozen=True, kw_only=True):
    """Dollars for a million tokens.

    A cache price that is left out errs high: a read costs as much as input, a write 1.25 times, an hour's write twice.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None

    def __post_init__(self) -> None:
        for field, value in msgspec.structs.asdict(self).items():
            if value is not None or not field.startswith("cache"):
                check.amount(field, value, "dollars for a million tokens", zero=True)

    def _of(self, usage: Usage) -> float:
        cached = (
            (usage.cache_read_tokens, self.cache_read, 1),
            (usage.cache_write_tokens - usage.cache_write_1h_tokens, self.cache_write, 1.25),
            (usage.cache_write_1h_tokens, self.cache_write_1h, 2),
        )
        cache = sum(tokens * (self.input * times if price is None else price) for tokens, price, times in cached)
        return (usage.input_tokens * self.input + usage.output_tokens * self.output + cache) / 1e6


class Budget(Policy):
    """Stops the run before the first model call that finds the budget spent. Delegates and failed attempts count.

    Args:
        usd: The budget in dollars.
        tokens: Or in tokens: input, cached input and output together.
        per: What it is for: each invocation, or the whole session.
        prices: By model id. They come before those of genai-prices.
    """

    def __init__(
        self,
        *,
        usd: float | None = None,
        tokens: int | None = None,
        per: Literal["invocation", "session"] = "invocation",
        prices: Mapping[str, Price] | None = None,
        name: str | None = None,
    ) -> None:
        if (usd is None) == (tokens is None):
            raise TypeError("Give one limit, as in Budget(usd=5) or Budget(tokens=100_000). For both, list two.")
        if prices is not None and (usd is None or not _is_price_list(prices)):
            raise TypeError("prices goes with usd, as in Budget(usd=5, prices={'id': Price(input=3, output=15)}).")
        self._unit = "tokens" if usd is None else "usd"
        self._limit = (
            check.whole("tokens", tokens, 0) if usd is None else check.amount("usd", usd, "dollars", zero=True)
        )
        self._per = check.one_of("per", per, "invocation", "session")
        self._prices = dict(prices or {})
        if usd is not None and not prices:
            with needs("prices"):
                import genai_prices  # noqa: F401
        own_prices = f"#{digest(self._prices)[:6]}" if prices else None
        super().__init__(name, **{self._unit: self._limit}, per=per if per == "session" else None, prices=own_prices)
        # The amount is not in a session's key: changing a budget must not forget what the session has spent.
        self._key = f"Budget({self._unit})" if per == "session" and name is None else self.name

    def __iter__(self) -> Subscribers:
        yield guard(self._admit, name=self.name)
        yield observer(self._charge, name=self.name, required=True, priority=math.inf)

    def spent(self, state: Mapping[str, Any]) -> float:
        """The dollars or tokens used: give it `result.invocation_state`, or for a session `agent.state`."""
        total: float = state.get("policies", {}).get(self._key, {}).get("spent", 0)
        return total

    def _state(self, event: BeforeModelCallEvent | AfterModelCallEvent) -> dict[str, Any]:
        return event.state if self._per == "session" else event.invocation_state

    def _admit(self, event: BeforeModelCallEvent) -> None:
        if (spent := self.spent(self._state(event))) >= self._limit:
            form = "${:g}" if self._unit == "usd" else "{:,} tokens"
            message = f"The {self._per} has used {form.format(spent)} of its budget of {form.format(self._limit)}."
            event.stop(Reason("budget_exceeded", message))
            return
        try:
            self._cost(event.model.id, Usage(), event.time)
        except LookupError:
            fix = f"Budget(usd=..., prices={{{event.model.id!r}: Price(input=..., output=...)}})"
            event.stop(Reason("unknown_price", f"No price is known for the model {event.model.id!r}. Give one: {fix}."))

    def _charge(self, event: AfterModelCallEvent) -> None:
        account, call = notes(self._state(event), self._key), [event.seq, event.time]
        if account.get("last") != call:  # Budgets that share an account run in a row, and the first one charges it.
            # Rounded, so that ten dimes make a dollar.
            spent = round(account.get("spent", 0) + self._cost(event.model, event.usage, event.time), 10)
            account.update(spent=spent, last=call)

    def _cost(self, model_id: str, usage: Usage, time: float) -> float:
        if self._unit == "tokens":
            return usage.total_tokens
        return self._prices[model_id]._of(usage) if model_id in self._prices else cost(model_id, usage, at=time)


def _is_price_list(prices: object) -> bool:
    return isinstance(prices, Mapping) and all(isinstance(k, str) and isinstance(v, Price) for k, v in prices.items())
