"""Test agents and subscribers with no key and no network."""

from ._dispatch import Outcome, dispatch, dispatch_sync
from ._scripted import ScriptedModel, call, turn

__all__ = ["Outcome", "ScriptedModel", "call", "dispatch", "dispatch_sync", "turn"]
