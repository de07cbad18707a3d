"""`Budget`, and `Price` for the models that genai-prices lacks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, cast

import anyio
import msgspec

from hookbus import AfterModelCallEvent, BeforeModelCallEvent, Reason, Usage, guard, observer

from .._extras import needs
from .._prices import cost
from ..journal import Account, Store
from . import _options as check
from ._cleaner import size
from ._keyed import Key, Keyed, KeyFunction
from ._policy import Policy, Subscribers, digest, judges, notes, peek

_RECENT = 32  # How many of its latest charges an account knows, should one be sent again.

_TWO_PRICES = (
    "Two budgets share the account {account}, and differ in the price of the model {model!r}. "
    "Give both the same prices, or give one a name."
)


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
        per: What it is for: each invocation, or the whole session, whose account all budgets with no `name` share.
        key: A function of the event that names a customer. The budget is then for all the sessions with that key:
            those of the agents' store, in any process, or with no store those that this instance serves.
        prices: By model id. They come before those of genai-prices.
    """

    def __init__(
        self,
        *,
        usd: float | None = None,
        tokens: int | None = None,
        per: Literal["invocation", "session"] = "invocation",
        key: KeyFunction | None = None,
        prices: Mapping[str, Price] | None = None,
        name: str | None = None,
    ) -> None:
        if (usd is None) == (tokens is None):
            raise TypeError("Give one limit, as in Budget(usd=5) or Budget(tokens=100_000). For both, list two.")
        if prices is not None and (usd is None or not _is_price_list(prices)):
            raise TypeError("prices goes with usd, as in Budget(usd=5, prices={'id': Price(input=3, output=15)}).")
        if key is not None and per != "invocation":
            raise TypeError("key= makes one budget for many sessions, so it does not go with per=. For both, list two.")
        self._unit = "tokens" if usd is None else "usd"
        if usd is None:
            self._limit: float = check.whole("tokens", tokens, 0)
        else:
            self._limit = check.amount("usd", usd, "dollars", zero=True)
        self._per = check.one_of("per", per, "invocation", "session")
        self._prices = dict(prices or {})
        if usd is not None and not prices:
            with needs("prices"):
                import genai_prices  # noqa: F401
        own_prices = f"#{digest(self._prices)[:6]}" if prices else None
        super().__init__(name, **{self._unit: self._limit}, key=key, per=per == "session" and per, prices=own_prices)
        self._account = self.name
        if name is None and (per == "session" or key is not None):
            self._account = f"Budget({self._unit})"  # With no amount, so that changing it forgets nothing.
        self._keyed = None if key is None else Keyed(self._account, key)

    def __iter__(self) -> Subscribers:
        if self._keyed is None:
            yield guard(self._admit, name=self.name)
            yield observer(self._charge, name=self.name, required=True, priority=math.inf)
        else:  # The store has a timeout of its own.
            yield guard(self._admit_by_key, name=self.name, timeout=None, _check=self._keyed.refuse_rivals)
            yield observer(self._charge_by_key, name=self.name, required=True, priority=math.inf, timeout=None)

    def spent(self, state: Mapping[str, Any]) -> float:
        """The dollars or tokens used: give it `result.invocation_state`, or for a session `agent.state`."""
        if self._keyed is not None:
            raise TypeError("A budget with key= is kept in no state. Read it with `await budget.spent_by(key, store)`.")
        return _spent(peek(state, self._account))

    async def spent_by(self, key: Key, store: Store | None = None) -> float:
        """The dollars or tokens that one value of `key=` has used. Give it the agents' store, if they have one."""
        if self._keyed is None:
            raise TypeError("This budget has no key=. Read it with budget.spent(state).")
        return _spent(await self._keyed.look_up(key, store))

    def _state(self, event: BeforeModelCallEvent | AfterModelCallEvent) -> dict[str, Any]:
        return event.state if self._per == "session" else event.invocation_state

    def _admit(self, event: BeforeModelCallEvent) -> None:
        self._judge(event, self._per, self.spent(self._state(event)))

    async def _admit_by_key(self, event: BeforeModelCallEvent) -> None:
        assert self._keyed
        self._judge(event, "account", _spent(await self._keyed.read(event)))

    def _judge(self, event: BeforeModelCallEvent, spender: str, spent: float) -> None:
        if spent >= self._limit:
            message = f"The {spender} has used {self._shown(spent)} of its budget of {self._shown(self._limit)}."
            event.stop(Reason("budget_exceeded", message))
            return
        sharers = [each for each in judges(event, Budget) if (each._account, each._per) == (self._account, self._per)]
        if any(other._prices.get(event.model.id) != self._prices.get(event.model.id) for other in sharers):
            event.stop(Reason("ambiguous_price", _TWO_PRICES.format(account=self._account, model=event.model.id)))
        try:
            self._cost(event.model.id, Usage(provider=event.model.provider), event.time)
        except LookupError:
            fix = f"Budget(usd=..., prices={{{event.model.id!r}: Price(input=..., output=...)}})"
            event.stop(Reason("unknown_price", f"No price is known for the model {event.model.id!r}. Give one: {fix}."))

    def _charge(self, event: AfterModelCallEvent) -> None:
        account, call = notes(self._state(event), self._account), [event.seq, event.time]
        if account.get("last") != call:  # Budgets that share an account run in a row, and the first one charges it.
            _add(account, self._cost_of_reply(event))
            account["last"] = call

    async def _charge_by_key(self, event: AfterModelCallEvent) -> None:
        assert self._keyed
        # Of budgets that share an account the first one charges it, and any number of other calls may come between.
        charged = notes(event.invocation_state, self._keyed.name_for(event))
        call = f"{event.invocation_id}/{event.seq}/{event.time}"
        amount = self._cost_of_reply(event)
        if not amount or charged.get(event.invocation_id) == call:
            return

        def add_once(account: Account) -> None:
            recent = account.get("recent", [])
            if call not in recent:
                _add(account, amount)
                account["recent"] = [call, *recent][:_RECENT]

        with anyio.CancelScope(shield=True):  # The money is spent, whatever becomes of the run.
            await self._keyed.change(event, add_once)
        charged[event.invocation_id] = call

    def _shown(self, amount: float) -> str:
        return f"${amount:g}" if self._unit == "usd" else f"{amount:,} tokens"

    def _cost_of_reply(self, event: AfterModelCallEvent) -> float:
        """`served_by` may be a fallback, but also another name for the model, which perhaps no table knows."""
        served_by, usage = event.served_by, _usage(event)
        if served_by and (served_by in self._prices or event.model not in self._prices):
            with suppress(LookupError):
                return self._cost(served_by, usage, event.time)
        return self._cost(event.model, usage, event.time)

    def _cost(self, model_id: str, usage: Usage, time: float) -> float:
        if self._unit == "tokens":
            return usage.total_tokens
        if model_id in self._prices:
            return self._prices[model_id]._of(usage)
        return cost(model_id, usage, at=time)


def _usage(event: AfterModelCallEvent) -> Usage:
    """A model that reports no usage is not free. The estimate is a token for every four characters."""
    if event.usage.total_tokens or event.error is not None:
        return event.usage
    read, written = size(event.history), size(event.message)
    return msgspec.structs.replace(event.usage, input_tokens=math.ceil(read / 4), output_tokens=math.ceil(written / 4))


def _spent(account: Mapping[str, Any]) -> float:
    return cast("float", account.get("spent", 0))


def _add(account: Account, amount: float) -> None:
    account["spent"] = round(_spent(account) + amount, 10)  # So that ten dimes make a dollar.


def _is_price_list(prices: object) -> bool:
    return isinstance(prices, Mapping) and all(isinstance(k, str) and isinstance(v, Price) for k, v in prices.items())
