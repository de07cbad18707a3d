"""One attempt at a call: its input on the way through validation, and how far its tool came.

An input is validated when the model has written it, and again after each edit. A validator may change a value each
time that it runs, as one that turns dollars into cents does. So `Work` remembers what came out of validation: that
passes no validator again, and the tool gets the very objects behind it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import msgspec

from hookbus.lowlevel import freeze, run_in_thread

from .conversions import converted


class Work:
    """The engine makes one for each attempt.

    Attributes:
        tool: The tool that is called.
        written: The input as the model wrote it.
        judged: The input as it last came out of validation, here or before a pause.
        began: Whether any of the tool's code ran.
        goes_on: Whether it may still take effect after its cancellation.
        gate: Called at the last moment before the tool's code. It raises if the run has been stopped.
    """

    written: Mapping[str, Any] = {}
    judged: Mapping[str, Any] = {}
    began = False
    goes_on = False
    returned: object = None
    gate: Callable[[], None] = staticmethod(lambda: None)

    def __init__(self, tool: Any = None) -> None:
        self.tool = tool
        # All that were made, and not only the last, since a hook's edit may be undone.
        self._made: list[tuple[str, Any, list[Any]]] = []

    def accept(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        """Validate what a model wrote, which may have "5" for 5, and has the keys that it was offered."""
        self.written = self._with_real_keys(input)
        try:
            return self.revise(self.written)
        except (ValueError, TypeError):
            meant = converted(self.written, self.tool._real_schema)
            if meant == self.written:
                raise
        self.written = freeze(meant)
        return self.revise(self.written)

    def revise(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        """Validate an edit. The parameters that it leaves alone pass no validator again."""
        token = current_work.set(self)
        try:
            judged: Mapping[str, Any] = freeze(self.tool.validate(input))
        finally:
            current_work.reset(token)
        self.judged = judged
        return judged

    def resume(self, written: Mapping[str, Any], judged: Mapping[str, Any]) -> None:
        """Go on with an input that was validated before a pause."""
        self.written = converted(self._with_real_keys(written), self.tool._real_schema)
        self.judged = judged

    def _with_real_keys(self, input: Mapping[str, Any]) -> Any:
        if not self.tool._real_keys:
            return input
        return freeze({self.tool._real_keys.get(key, key): value for key, value in input.items()})

    def keep(self, key: str, plain: Any, value: Any) -> None:
        """Remember a validated parameter, and the JSON that guards see of it."""
        self._made.append((key, plain, [value]))

    def has_met(self, key: str, plain: Any) -> bool:
        """Whether this JSON came out of validation."""
        return self._find(key, plain) is not None or (key in self.judged and _same(self.judged[key], plain))

    def take(self, key: str, plain: Any) -> list[Any]:
        """The value behind this JSON in a list, which is empty the second time, since a tool may change it."""
        if kept := self._find(key, plain):
            return [kept.pop()]
        return []

    def _find(self, key: str, plain: Any) -> list[Any] | None:
        for made_key, made_plain, kept in self._made:
            if made_key == key and _same(made_plain, plain):
                return kept
        return None

    async def in_own_thread(self, function: Callable[[], object]) -> Any:
        """Return what the function returns, or raise what it raises. A cancellation leaves the thread behind."""
        claim = threading.Lock()  # The thread and a cancellation race for it, so they agree on whether the call began.

        def begin() -> object:
            if not claim.acquire(blocking=False):
                return None
            try:
                self.gate()
            except Exception:
                self.began = self.goes_on = False
                raise
            return function()

        try:
            return await run_in_thread(begin)
        finally:
            if claim.acquire(blocking=False):
                self.began = self.goes_on = False


def _same(one: Any, other: Any) -> bool:
    """Stricter than `==`, to which True is 1."""
    if one is other:
        return True
    return bool(one == other) and msgspec.json.encode(one, order="sorted") == msgspec.json.encode(other, order="sorted")


current_work: ContextVar[Work] = ContextVar("hookbus.work")
