"""Let policies in the Cedar language decide each tool call. It needs the `cedar` extra.

JSON has one kind of number and Cedar has two, and to Cedar `7 == decimal("7.0")` is false, with no error. A model
must not pass a rule by how it spells a number. So the input goes in twice: as `context.input`, where a whole number is
a long, and as `context.decimals`, where each is a decimal. The policies are rewritten to use the one that fits.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from hookbus import BeforeToolCallEvent, Reason, guard

from .._extras import needs

with needs("cedar"):
    import cedarpy

__all__ = ["Cedar"]

_LONGS = range(-(2**63), 2**63)
_DECIMAL = re.compile(r"-?\d{1,14}\.\d{1,4}")
# In Cedar's JSON these make an entity or an address of a record. A model must not be able to write one.
_ESCAPES = frozenset({"__entity", "__extn", "__expr"})
_DECIMAL_METHODS = frozenset({"lessThan", "lessThanOrEqual", "greaterThan", "greaterThanOrEqual"})
# How the answers for the two readings of the input are joined.
_EQUALITIES = {"==": "||", "contains": "||", "containsAny": "||", "containsAll": "||", "!=": "&&"}
_INPUT = {".": {"left": {"Var": "context"}, "attr": "input"}}
_DECIMALS = {".": {"left": {"Var": "context"}, "attr": "decimals"}}
# These take longs, or hold conditions that have been rewritten already.
_LEFT_AS_IT_IS = frozenset({"+", "-", "*", "neg", "<", "<=", ">", ">=", "if", "&&", "||"})

_log = logging.getLogger("hookbus.cedar")


class Cedar:
    """A guard that refuses, with `cedar_denied`, each call that no policy permits, one forbids, or one cannot judge.

    The action is `Action::"<tool>"`, the resource is `Agent::"<agent>"`, and the call's input is `context.input`.
    There a whole number is both a long and a `decimal`, however it was written, and any other is a `decimal`. A list is
    a set, and a null is left out.

    Args:
        policies: The text of the policies. An `@id("...")` names one in a refusal.
        principal: Gives who the call is made for, as a type and an id: `("User", "ann")`. None refuses the call.
        entities: The entities in Cedar's JSON form, as a list of dicts or as a text.
        name: The guard's name in `result.decisions`.

    Raises:
        ValueError: The policies or the entities cannot be read.
    """

    def __init__(
        self,
        policies: str,
        *,
        principal: Callable[[BeforeToolCallEvent], tuple[str, str | int] | str | None],
        entities: Iterable[Mapping[str, Any]] | str = (),
        name: str = "Cedar",
    ) -> None:
        if not isinstance(policies, str):
            raise TypeError("policies takes their text, as in Cedar(path.read_text(), principal=...).")
        if not callable(principal):
            raise TypeError("""principal takes a function, as in principal=lambda event: ("User", "ann").""")
        policies = policies.removeprefix("\ufeff")
        try:
            parsed = json.loads(cedarpy.policies_to_json_str(policies))
        except ValueError as error:
            raise ValueError(f"The Cedar policies cannot be read: {error}") from None
        try:
            text = entities if isinstance(entities, str) else json.dumps(list(entities))
            self._entities = cedarpy.Entities.from_json_str(text.removeprefix("\ufeff"))
        except ValueError as error:
            raise ValueError(f"The Cedar entities cannot be read: {error}") from None
        for policy in parsed["staticPolicies"].values():
            policy["conditions"] = _for_both_readings(policy["conditions"])
        self._policies = cedarpy.PolicySet.from_json_str(json.dumps(parsed))
        self._ids = {id: each.get("annotations", {}).get("id") or id for id, each in parsed["staticPolicies"].items()}
        self._principal = principal
        self.name = name

    def __iter__(self) -> Iterator[Callable[[BeforeToolCallEvent], None]]:
        yield guard(self._judge, name=self.name)

    def __repr__(self) -> str:
        return self.name

    def _judge(self, event: BeforeToolCallEvent) -> None:
        if why := self._objection(event):
            event.cancel = Reason("cedar_denied", f"This call to {event.tool_name} is refused: {why}.")

    def _objection(self, event: BeforeToolCallEvent) -> str | None:
        principal = _entity(self._principal(event))
        if principal is None:
            return "it is not known who it is made for"
        try:
            context = {"input": _value(event.input, longs=True), "decimals": _value(event.input, longs=False)}
        except ValueError as error:
            return str(error)
        request = {
            "principal": principal,
            "action": {"type": "Action", "id": event.tool_name},
            "resource": {"type": "Agent", "id": event.agent},
            "context": context,
        }
        verdict = cedarpy.is_authorized(request, self._policies, self._entities)
        # Cedar itself skips a policy that fails, so a broken `forbid` would let the call through.
        if errors := verdict.diagnostics.errors:
            _log.debug("%s: %s", self.name, errors)  # They may quote the input or an entity.
            if failed := [found[1] for error in errors if (found := re.search(r"policy `(policy\d+)`", error))]:
                return f"the policy {self._named(failed)} could not be evaluated"
            return "Cedar could not read the request"
        if verdict.allowed:
            return None
        if verdict.diagnostics.reasons:
            return f"the policy {self._named(verdict.diagnostics.reasons)} forbids it"
        return "no policy permits it"

    def _named(self, ids: Iterable[str]) -> str:
        return ", ".join(sorted(self._ids.get(id, id) for id in ids))


def _entity(principal: object) -> dict[str, str] | str | None:
    match principal:
        case (str(kind), str() | int() as id):
            return {"type": kind, "id": str(id)}
        # In Cedar's own syntax, a name that has a quote or a backslash in it would be read as another name.
        case str() if principal.count('"') <= 2 and "\\" not in principal:
            return principal
    return None


def _value(value: Any, *, longs: bool) -> Any:
    """Cedar has no null and no float. A number that it cannot hold becomes a text, so that to compare it fails."""
    if isinstance(value, Mapping):
        if escapes := _ESCAPES.intersection(value):
            raise ValueError(f"its input has the key {min(escapes)}")
        return {key: _value(item, longs=longs) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_value(item, longs=longs) for item in value if item is not None]
    if type(value) not in (int, float):
        return value
    number = Decimal(repr(value))
    is_whole = number == int(number)
    if is_whole and longs and int(number) in _LONGS:
        return int(number)
    digits = f"{int(number)}.0" if is_whole else f"{number:f}"
    if _DECIMAL.fullmatch(digits):
        return {"__extn": {"fn": "decimal", "arg": digits}}
    return digits


def _for_both_readings(node: Any) -> Any:
    """Rewrite an expression in Cedar's JSON form."""
    if isinstance(node, list):
        return [_for_both_readings(part) for part in node]
    if not isinstance(node, dict) or "Value" in node:
        return node
    if isinstance(node.get("Record"), dict):  # Its keys are the author's, and no operators.
        return {"Record": {key: _for_both_readings(part) for key, part in node["Record"].items()}}
    node = {key: _for_both_readings(part) for key, part in node.items()}
    for operator in node.keys() & _EQUALITIES.keys():
        return {_EQUALITIES[operator]: {"left": node, "right": _in_decimals(node)}}
    return _in_decimals(node) if node.keys() & _DECIMAL_METHODS else node


def _in_decimals(node: Any) -> Any:
    if isinstance(node, list):
        return [_in_decimals(part) for part in node]
    if node == _INPUT:
        return _DECIMALS
    if isinstance(node, dict):
        return {key: part if key in _LEFT_AS_IT_IS else _in_decimals(part) for key, part in node.items()}
    return node
