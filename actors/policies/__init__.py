"""Guardrails to list in `hooks=[...]`, in any order. One instance can serve many agents."""

from ._access import ToolAccess
from ._approval import Approval
from ._audit import AuditLog
from ._budget import Budget, Price
from ._flow import Flow
from ._limit import ToolCallLimit
from ._log import LogEvents
from ._rate import RateLimit
from ._redact import Redact
from ._require import Require
from ._retry import Retry
from ._search import ToolSearch
from ._shadow import Shadow
from ._sources import ANY, From
from ._summarize import Summarize
from ._trimming import ResultLimit, SlidingWindow

__all__ = [
    "ANY",
    "Approval",
    "AuditLog",
    "Budget",
    "Flow",
    "From",
    "LogEvents",
    "Price",
    "RateLimit",
    "Redact",
    "Require",
    "ResultLimit",
    "Retry",
    "Shadow",
    "SlidingWindow",
    "Summarize",
    "ToolAccess",
    "ToolCallLimit",
    "ToolSearch",
]
