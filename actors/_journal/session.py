"""A whole session as the fold of its entries: its history, its states and its latest invocation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hookbus import History, Interrupt, Result

from ..journal import _Mark, _Spent
from . import entries as j
from . import format_1
from . import state as _state
from .fold import Conversation, Frame

_PHASES: Mapping[type, j.Phase] = {j.Paused: "paused", j.Resumed: "running", j.Stopping: "running", j.Ended: "idle"}


class Session:
    """A session as its journal tells it. Give each entry, in order, to `apply`.

    Attributes:
        entries: How many entries it has taken.
        phase: `idle`, `running` or `paused`.
        state: The session's state.
        invocation_state: That of its latest invocation.
    """

    def __init__(self) -> None:
        self.entries = 0
        self.phase: j.Phase = "idle"
        self.state: dict[str, Any] = {}
        self.invocation_state: dict[str, Any] = {}
        self._seq = -1
        self._last: j.Entry | _Mark | None = None
        self._conversation = Conversation()
        self._unseen: str | None = None  # The source of a copied history that no subscriber has seen yet.
        self._root: Frame | None = None  # The latest invocation.
        self._frames: dict[str, Frame] = {}  # Its delegates stay after their end, for what subscribers add late.
        self._equipment: dict[str, j.Equipment] = {}  # The latest of each agent, by name.
        self._outcome: str | None = None  # The stop reason of the latest invocation that has ended.
        # `loading` keeps these, and only for what is in a store.
        self._spent: dict[str, _Spent] = {}
        self._weight = 0  # Of the entries since the latest snapshot.
        self._snapshot_weight = 0  # What a snapshot came to when that was last worked out.

    @property
    def messages(self) -> History:
        """The history, as the model would next see it."""
        return History(self._conversation.messages)

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        """The questions that wait for an answer."""
        return self._root.interrupts() if self._root and self.phase == "paused" else ()

    @property
    def result(self) -> Result | None:
        """The latest invocation's, if it has ended or paused."""
        return self._root.result(self.invocation_state) if self._root and self.phase != "running" else None

    @property
    def _open_invocation(self) -> str | None:
        return self._root.id if self._root and self.phase != "idle" else None

    def apply(self, entry: j.Entry) -> None:
        """Take the journal's next entry."""
        format_1.prepare_for(entry, self._frames)
        self._add(entry)

    def _add(self, entry: j.Entry) -> None:
        self.entries += 1
        self._last = entry
        if type(entry) is j.StateChanged:
            _state.apply(self.invocation_state if entry.invocation else self.state, entry.changes)
        elif type(entry) is j.Started:
            self._start(entry)
        elif not entry.invocation and isinstance(entry, j.Copied | j.Imported):
            self._take_history(entry)
        else:
            frame = self._frames[entry.invocation]
            frame.apply(entry)
            if type(entry) is j.Requested and entry.equipment:
                self._equipment[frame.agent] = frame.equipment = entry.equipment
            if type(entry) in _PHASES and frame is self._root:
                self.phase = _PHASES[type(entry)]
                self._seq = getattr(entry, "seq", self._seq)
                if type(entry) is j.Ended:
                    self._outcome = entry.stop_reason

    def _take_history(self, entry: j.Copied | j.Imported) -> None:
        if entry.messages is not None:
            self._conversation.replace(entry.messages)
        self._unseen = None
        if isinstance(entry, j.Copied):
            self._unseen, self._conversation.route = entry.source, entry.route

    def _start(self, entry: j.Started) -> None:
        if entry.equipment:
            self._equipment[entry.agent] = entry.equipment
        if entry.parent and entry.call_id:
            frame = Frame(entry, parent := self._frames[entry.parent], Conversation())
            parent.delegates.setdefault(entry.call_id, []).append(frame)
        else:
            frame = self._root = Frame(entry, None, self._conversation)
            self._frames, self.invocation_state, self.phase = {}, {}, "running"
        frame.equipment = self._equipment.get(entry.agent)
        self._frames[frame.id] = frame
