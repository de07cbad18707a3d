"""The request options that a model passes through, checked once and sorted into body, headers and query."""

from __future__ import annotations

import difflib
import json
from collections.abc import Collection, Mapping
from typing import Any

from .blocks import Json, without_nulls

_EXTRAS = ("extra_body", "extra_headers", "extra_query")
# Those that are not the user's to set, each with what to do instead.
_TAKEN = {
    "model": "Give it as the first argument.",
    "stream": "Replies are always streamed.",
    "functions": "Use Agent(tools=[...]).",
    **dict.fromkeys(("messages", "input"), "Pass the prompt to agent.invoke()."),
    **dict.fromkeys(("system", "instructions"), "Use Agent(system=...)."),
    **dict.fromkeys(
        ("conversation", "previous_response_id", "thread"),
        "The session holds the history, where hooks can see it. Use Agent(store=..., session=...).",
    ),
}
# Those that let the model act on the provider's servers. A stored prompt can bring tools along.
_SERVER_SIDE = ("tools", "mcp_servers", "container", "web_search_options", "prompt")
_HEADERS = {
    "betas": "anthropic-beta",
    "user_profile_id": "anthropic-user-profile-id",
    "workspace_id": "anthropic-workspace-id",
}
# The options that telemetry reports, each by its name in OpenTelemetry's conventions.
_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")},
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens"),
    **dict.fromkeys(("stop", "stop_sequences"), "stop_sequences"),
}


def check_options(owner: str, given: Json, known: Collection[str], *, allow_server_tools: bool) -> tuple[Json, Json]:
    """Return the fields of every request's body, and the SDK's options for a request.

    An option that is None is left out, so that a user can take a default away.

    Args:
        owner: The model's class, for error messages.
        given: The user's options, over the model's defaults.
        known: The SDK's arguments.
        allow_server_tools: Whether the user has accepted tools that no guard can see.
    """
    for name in given.keys() - {*known, *_EXTRAS, *_TAKEN}:
        guess = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, [*known, *_EXTRAS], n=1))
        raise TypeError(f"{owner} has no option {name!r}.{guess} To send it as it is, put it in extra_body={{}}.")
    try:
        body = json.loads(json.dumps(given, allow_nan=False))  # A copy, so that what is sent is what was checked here.
    except (TypeError, ValueError) as error:
        raise TypeError(f"{owner}'s options must be JSON. {error}. Tools go in Agent(tools=[...]).") from None
    extra_body, headers, query = [body.pop(name, None) or {} for name in _EXTRAS]
    for name, header in _HEADERS.items():
        if value := body.pop(name, None):
            headers[header] = value if isinstance(value, str) else ",".join(value)
    body = without_nulls(body | extra_body)
    for name, value in body.items():
        if name in _TAKEN:
            raise TypeError(f"{owner} sets {name!r} itself. {_TAKEN[name]}")
        if name in _SERVER_SIDE and value != [] and not allow_server_tools:
            raise ValueError(
                f"{name!r} lets the model act on the provider's servers, where no guard can see it. Give your "
                f"own tools to Agent(tools=[...]), or accept that with {owner}(allow_server_tools=True)."
            )
    return body, {"headers": headers, "params": query}


def for_telemetry(body: Mapping[str, Any], address: str | None) -> Json:
    """A model's `telemetry_settings`."""
    settings = {_SETTINGS[name]: value for name, value in body.items() if name in _SETTINGS}
    if isinstance(settings.get("stop_sequences"), str):
        settings["stop_sequences"] = [settings["stop_sequences"]]
    return without_nulls({"stream": True, **settings, "base_url": address})


def unforced(choice: Any) -> Any:
    """A `tool_choice` of any of the APIs as one that lets the model answer. What else it says stays."""
    match choice:
        case {"type": "any" | "tool"}:
            return {key: value for key, value in choice.items() if key != "name"} | {"type": "auto"}
        case {"allowed_tools": allowed}:
            return {**choice, "allowed_tools": {**allowed, "mode": "auto"}}
        case {"type": "allowed_tools"}:
            return {**choice, "mode": "auto"}
        case "none" | {"type": "none" | "auto"}:
            return choice
    return "auto"
