"""Test agents and subscribers with no key and no network."""

from ._scripted import ScriptedModel, call, turn

__all__ = ["ScriptedModel", "call", "turn"]
