"""The request options that `Claude` passes through, checked once and sorted into body, headers and query."""

from __future__ import annotations

import difflib
import json
from collections.abc import Mapping
from typing import Any

from anthropic.types.beta.message_create_params import MessageCreateParamsBase

_KNOWN = (*MessageCreateParamsBase.__annotations__, "extra_body", "extra_headers", "extra_query")
_HEADERS = {"user_profile_id": "anthropic-user-profile-id", "workspace_id": "anthropic-workspace-id"}
_SERVER_SIDE = ("tools", "mcp_servers", "container")
_TAKEN = {
    "model": "Use Claude(model=...).",
    "messages": "Pass the prompt to agent.invoke().",
    "system": "Use Agent(system=...).",
    "stream": "Replies are always streamed.",
}


class Options:
    def __init__(self, given: Mapping[str, Any], *, allow_server_tools: bool) -> None:
        for name in given:
            if name not in _KNOWN and name not in _TAKEN:
                guess = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, _KNOWN, n=1))
                raise TypeError(
                    f"Claude has no option {name!r}.{guess} To send it as it is, put it in extra_body={{}}."
                )
        try:
            # A copy, so that what is sent is what was checked here.
            body = json.loads(json.dumps(given, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise TypeError(f"Claude's options must be JSON. {error}. Tools go in Agent(tools=[...]).") from None
        self.query: dict[str, Any] = body.pop("extra_query", None) or {}
        self.headers: dict[str, str] = body.pop("extra_headers", None) or {}
        self.headers |= {header: value for name, header in _HEADERS.items() if (value := body.pop(name, None))}
        if betas := body.pop("betas", None):
            self.headers["anthropic-beta"] = betas if isinstance(betas, str) else ",".join(betas)
        extra = body.pop("extra_body", None) or {}
        self.body: dict[str, Any] = {name: value for name, value in (body | extra).items() if value is not None}
        for name in self.body:
            if name in _TAKEN:
                raise TypeError(f"Claude sets {name!r} itself. {_TAKEN[name]}")
            if name in _SERVER_SIDE and self.body[name] and not allow_server_tools:
                raise ValueError(
                    f"{name!r} lets the model act on the provider's servers, where no guard can see it. "
                    "Give your own tools to Agent(tools=[...]), or accept that with Claude(allow_server_tools=True)."
                )
