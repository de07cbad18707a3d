"""How an input reaches a tool's `validate`. These are no methods, since a subclass has names of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..tool import Tool
from .work import Work


def schema_of(tool: Tool) -> Mapping[str, Any]:
    return tool._real_schema


def accept(tool: Tool, work: Work, input: Mapping[str, Any]) -> Mapping[str, Any]:
    work.tool = tool
    return work.accept(input)


def revise(tool: Tool, work: Work, input: Mapping[str, Any]) -> Mapping[str, Any]:
    work.tool = tool
    return work.revise(input)


def resume(tool: Tool, work: Work, written: Mapping[str, Any], judged: Mapping[str, Any]) -> None:
    work.tool = tool
    work.resume(written, judged)
