"""`Event`: a struct whose writes are checked, attributed and reversible.

Reading and building an event cost what they cost for any struct. All the bookkeeping hangs on `__setattr__`.
"""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast, dataclass_transform, overload

import msgspec
from msgspec.structs import force_setattr

from ._messages import Decision, Interrupt, Reason
from ._questions import Questions, Unanswered
from ._routes import Handler, Route
from ._slots import Check, Slot, slot, slots_of

T = TypeVar("T")

_NOBODY: Mapping[Handler, float] = MappingProxyType({})
_UNPUBLISHED = Route(cast(Any, None), ())  # That of an event with which a test calls a handler by itself.


class Write(NamedTuple):
    by: str | None  # The subscriber's name.
    handler: Handler | None
    slot: str
    old: object
    code: str | None
    listed: bool


class Dispatch:
    """What one dispatch of one event has come to. It is no struct, since `by` is quicker to set on a plain object."""

    route: Route = _UNPUBLISHED
    by: Handler | None = None  # Who is running.
    writes: tuple[Write, ...] = ()
    stop: Reason | None = None
    failures: tuple[tuple[Handler, Exception], ...] = ()  # Those that are yet to be reported.
    cause: Exception | None = None  # The failure of a subscriber that was the first to cancel.
    questions: Questions | None = None
    askers: Mapping[Handler, float] = _NOBODY  # Each counts as a guard. With the number of writes that it had seen.
    cited: tuple[tuple[str, str], ...] = ()  # A subscriber's name, and the id of a call.
    weight: int = 0  # How many dispatches its handlers' times stand for. Most are not timed.
    abandoned: bool = False  # Its handler has run out of time on a copy, and what it writes now counts for nothing.

    def note(self, slot: str, old: object, code: str | None, listed: bool) -> None:
        self.writes += (Write(self.by.name if self.by else None, self.by, slot, old, code, listed),)

    def causes(self, subscriber: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(call_id for by, call_id in self.cited if by == subscriber))

    @property
    def pending(self) -> tuple[Interrupt, ...]:
        return self.questions.pending if self.questions else ()


class NoEffect(TypeError):
    """A subscriber tried to decide about something that is over."""


class _Dispatched:
    # Not a field, so that it stays out of an event's constructor, copies, comparisons and encodings.
    __slots__ = ("_dispatch",)
    if TYPE_CHECKING:

        @property
        def _dispatch(self) -> Dispatch: ...


class _KeywordOnly(msgspec.StructMeta):
    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        # msgspec does not inherit `kw_only`.
        return super().__new__(cls, name, bases, {**namespace, "_checks": None}, **{"kw_only": True, **options})


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class Event(_Dispatched, msgspec.Struct, metaclass=_KeywordOnly, kw_only=True):
    """Subclass this for your own events. Fields are keyword-only, and read-only unless marked `Slot[T]`."""

    cancel: Slot[Reason | None, bool | str] = slot(default=None)

    _checks: ClassVar[Mapping[str, Check] | None]
    _pausable: ClassVar[bool] = True
    _closing: ClassVar[bool] = False  # It is delivered even under cancellation.
    _notice: ClassVar[bool] = False  # No action hangs on it, so a failed hook has nothing to cancel.
    _inherited: ClassVar[bool] = True  # A delegate's inherited hooks and guards hear it.
    _by_name_only: ClassVar[bool] = False  # Subscribers of its base classes do not hear it.

    @property
    def _is_under_scopes(self) -> bool:
        """Whether the runtime publishes it, inside cancel scopes that users' asyncio code must not feel."""
        return False

    @property
    def _is_over(self) -> bool:
        """Whether nothing is left that a cancel or a stop could change."""
        return False

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """What subscribers have decided about this event."""
        dispatch = getattr(self, "_dispatch", _NONE)
        if not dispatch.writes and not dispatch.questions:
            return ()
        call, event = getattr(self, "call_id", None), type(self).__name__
        fresh = dispatch.questions.fresh() if dispatch.questions and not self.cancel else ()
        made = (
            *[Decision(w.by, w.slot, call, w.code, event) for w in dispatch.writes if w.by and w.listed],
            *[Decision(i.subscriber, "interrupt", call, i.name, event) for i in fresh],
        )
        if dispatch.cited:
            return tuple(msgspec.structs.replace(each, causes=dispatch.causes(each.subscriber)) for each in made)
        return made

    def cite(self, *call_ids: str) -> None:
        """Name the earlier calls on which this subscriber's decisions about this event rest. They become `causes`."""
        dispatch = self._open_dispatch("cite")
        if not all(isinstance(call_id, str) for call_id in call_ids):
            raise TypeError("cite takes the ids of calls, as in event.cite(*ids).")
        if dispatch.by:
            dispatch.cited += tuple((dispatch.by.name, call_id) for call_id in call_ids)

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        """The questions that keep this event from settling. A cancel voids them."""
        return () if self.cancel else getattr(self, "_dispatch", _NONE).pending

    @property
    def stopped(self) -> Reason | None:
        """The reason given to `stop`, if it was called."""
        return getattr(self, "_dispatch", _NONE).stop

    @property
    def cancel_cause(self) -> Exception | None:
        """The exception of the subscriber whose failure cancelled this event, if one did."""
        return getattr(self, "_dispatch", _NONE).cause

    def stop(self, reason: bool | str | Reason = True) -> None:
        """Cancel this event's action and end the whole run, delegates and root alike.

        It takes effect at once: no model call and no tool starts from here on, however long this event takes to settle.
        """
        dispatch = self._open_dispatch("stop")
        why = Reason.of(reason, "stopped")
        self._cancel(dispatch, why, listed=False)
        dispatch.note("stop", None, why.code, True)
        self._stop(dispatch, why)

    def _stop(self, dispatch: Dispatch, reason: Reason) -> None:
        dispatch.stop = dispatch.stop or reason

    @overload
    def interrupt(
        self, name: str, *, reason: object = ..., answer_type: type[T], expires_in: float | None = ...
    ) -> T: ...
    @overload
    def interrupt(
        self, name: str, *, reason: object = ..., answer_type: Any = ..., expires_in: float | None = ...
    ) -> Any: ...
    def interrupt(
        self, name: str, *, reason: object = None, answer_type: Any = None, expires_in: float | None = None
    ) -> Any:
        """Return the answer to this question. With none yet, leave this subscriber and pause.

        On resume the subscriber runs again from its top, and each call gets the answer to its own question.
        With no `answer_type`, the answer is True or False. Any question may be answered False, which cancels the event
        whatever this subscriber does next. So does an expiry, and an answer other than True that nobody reads.
        """
        dispatch = self._open_dispatch("interrupt")
        asker = self._asker(dispatch)
        if self.cancel:
            raise Unanswered
        if asker.kind == "hook":
            self._undo(dispatch, asker)
        questions = dispatch.questions = dispatch.questions or Questions(self)
        try:
            if "_shares_questions" in asker.options:
                questions.join(asker.name)
            return questions.ask(asker.name, name, reason=reason, answer_type=answer_type, expires_in=expires_in)
        except Unanswered:
            dispatch.askers = {asker: len(dispatch.writes), **dispatch.askers}
            raise

    def _asker(self, dispatch: Dispatch) -> Handler:
        if not self._pausable:
            raise TypeError(
                f"A run cannot pause at {type(self).__name__}. Ask at BeforeInvocationEvent, BeforeModelCallEvent, "
                "BeforeToolCallEvent, AfterToolCallEvent or BeforeResultEvent."
            )
        if dispatch.by is None:
            raise RuntimeError("Only a subscriber can interrupt. To test one, use actors.testing.")
        namesakes = [other for other in dispatch.route.deciders if other.name == dispatch.by.name]
        if len(namesakes) > 1 and not all("_shares_questions" in other.options for other in namesakes):
            raise RuntimeError(
                f"Two subscribers are named {dispatch.by.name!r}, so one could use the other's answer. "
                "Give each its own: @guard(name='...')."
            )
        return dispatch.by

    if not TYPE_CHECKING:  # Checkers that see `__setattr__` accept `event.cancle = True`.

        def __setattr__(self, name, value):
            self._assign(name, value)

        def __delattr__(self, name):
            raise AttributeError(f"{type(self).__name__}.{name} cannot be deleted. Assign to it instead.")

    def _assign(self, name: str, value: Any) -> None:
        kind = type(self)
        if kind._checks is None:
            kind._checks = slots_of(kind)
        if name not in kind._checks:
            hint = next(iter(difflib.get_close_matches(name, kind._checks)), None)
            cause = "is read-only" if hasattr(self, name) else "does not exist"
            fix = f"Did you mean {hint!r}?" if hint else f"Its slots are: {', '.join(kind._checks)}."
            raise AttributeError(f"{kind.__name__}.{name} {cause}. {fix}")
        if name != "cancel":
            dispatch = self._hook_dispatch(name)
            self._write(dispatch, name, kind._checks[name](self, value))
        elif value is not None and value is not False:  # Nothing lifts a cancel.
            self._cancel(self._open_dispatch(name), Reason.of(value))

    def _open_dispatch(self, name: str) -> Dispatch:
        dispatch: Dispatch | None = getattr(self, "_dispatch", None)
        if dispatch is None:
            dispatch = Dispatch()
            force_setattr(self, "_dispatch", dispatch)
        if dispatch.route is not _UNPUBLISHED and (dispatch.by is None or dispatch.by.kind not in ("hook", "guard")):
            raise AttributeError(
                f"This {type(self).__name__} has settled, so {name!r} is out of reach. "
                "Observers write nothing: use a @hook or a @guard, and write before it returns."
            )
        return dispatch

    def _hook_dispatch(self, name: str) -> Dispatch:
        dispatch = self._open_dispatch(name)
        by = dispatch.by
        if by and (by.kind == "guard" or by in dispatch.askers):
            raise AttributeError(
                f"{by.name!r} is a guard for this event, and may only cancel, stop or interrupt. "
                f"Write {name!r} in a separate @hook that does not interrupt."
            )
        return dispatch

    def _write(self, dispatch: Dispatch, name: str, value: object, *, listed: bool = True) -> None:
        old = getattr(self, name)
        if value is not old:
            dispatch.note(name, old, None, listed and (value == old) is not True)
            force_setattr(self, name, value)

    def _cancel(self, dispatch: Dispatch, reason: Reason, *, listed: bool = True) -> None:
        # One that hears it through a base class, such as a switch that stops everything, does not mean this event.
        if self._is_over and dispatch.by and type(self) in dispatch.by.info.events:
            raise NoEffect(
                f"{type(self).__name__} reports what is over, so there is nothing to cancel or stop. "
                "To judge an invocation's answer, subscribe to BeforeResultEvent."
            )
        dispatch.note("cancel", self.cancel, reason.code, listed)
        force_setattr(self, "cancel", self.cancel or reason)

    def _undo(self, dispatch: Dispatch, by: Handler, *, keep_cancel: bool = False) -> None:
        final = ("stop", "cancel") if keep_cancel or dispatch.stop else ()
        undone = [write for write in dispatch.writes if write.handler is by and write.slot not in final]
        for write in reversed(undone):
            force_setattr(self, write.slot, write.old)
        dispatch.writes = tuple(write for write in dispatch.writes if write.handler is not by or write.slot in final)

    def _withhold(self, *, unfinished: bool) -> None:
        """Hide from observers what a cancel withholds. `unfinished` says that a hook failed to do its work."""


def list_decision(event: Event, decision: Decision) -> None:
    """Add to the event's decisions one that no write stands for. A sync observer may do this too."""
    dispatch = event._dispatch
    dispatch.writes += (Write(decision.subscriber, None, decision.slot, None, decision.code, True),)
    dispatch.cited += tuple((decision.subscriber, call_id) for call_id in decision.causes)


_NONE = Dispatch()
