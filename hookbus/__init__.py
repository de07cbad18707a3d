"""A typed in-process bus on which a hook is a guarantee."""

from ._actor_events import ActorFailedEvent, DeadLetterEvent
from ._actors.actor import Actor, Request, receive
from ._actors.pool import Pool
from ._actors.timer import Timer
from ._bus import Bus, Subscribable, open_bus
from ._errors import ActorDied, DeadlockError, HookbusError, InvocationCancelled, unwrap_group
from ._event import Event
from ._explain import Explanation, Statistics
from ._frozen import freeze
from ._handlers import Options, around, guard, hook, observer
from ._history import mend
from ._loop.core import now, set_now
from ._reason import Reason
from ._routes import Subscriber
from ._scope import Subscription
from ._side_events import BeforeImportEvent, ReasonEvent, ThinkingDeltaEvent, ToolInputDeltaEvent, ToolProgressEvent
from ._slots import Slot, slot
from .events import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    MessageAddedEvent,
    PausedEvent,
    ResumedEvent,
    SessionEndEvent,
    SessionStartEvent,
    TextDeltaEvent,
)
from .messages import (
    Answer,
    Block,
    Decision,
    Document,
    History,
    Image,
    Interrupt,
    Message,
    Opaque,
    Result,
    Status,
    Step,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
    ToolUse,
    Usage,
)
from .records import to_record

__all__ = [
    "Actor",
    "ActorDied",
    "ActorFailedEvent",
    "AfterInvocationEvent",
    "AfterModelCallEvent",
    "AfterToolCallEvent",
    "AgentEvent",
    "Answer",
    "BeforeImportEvent",
    "BeforeInvocationEvent",
    "BeforeModelCallEvent",
    "BeforeToolCallEvent",
    "Block",
    "Bus",
    "DeadLetterEvent",
    "DeadlockError",
    "Decision",
    "Document",
    "ErrorEvent",
    "Event",
    "Explanation",
    "History",
    "HookbusError",
    "Image",
    "Interrupt",
    "InvocationCancelled",
    "Message",
    "MessageAddedEvent",
    "Opaque",
    "Options",
    "PausedEvent",
    "Pool",
    "Reason",
    "ReasonEvent",
    "Request",
    "Result",
    "ResumedEvent",
    "SessionEndEvent",
    "SessionStartEvent",
    "Slot",
    "Statistics",
    "Status",
    "Step",
    "Subscribable",
    "Subscriber",
    "Subscription",
    "Text",
    "TextDeltaEvent",
    "Thinking",
    "ThinkingDeltaEvent",
    "Timer",
    "ToolCall",
    "ToolInputDeltaEvent",
    "ToolProgressEvent",
    "ToolResult",
    "ToolSpec",
    "ToolUse",
    "Usage",
    "around",
    "freeze",
    "guard",
    "hook",
    "mend",
    "now",
    "observer",
    "open_bus",
    "receive",
    "set_now",
    "slot",
    "to_record",
    "unwrap_group",
]
