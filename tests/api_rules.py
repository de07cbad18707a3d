"""What the Messages API refuses, written from its documentation and independently of the code under test."""

import base64
import hashlib
import json
import re

REQUEST_FIELDS = {
    *("model", "max_tokens", "messages", "stream", "system", "tools", "tool_choice", "thinking", "metadata"),
    *("cache_control", "container", "context_management", "inference_geo", "mcp_servers", "output_config"),
    *("service_tier", "speed", "stop_sequences", "anthropic_version", "anthropic_beta"),
}
# For each kind of block: the roles that may send it, its required fields and its optional ones.
BLOCKS = {
    "text": ("user assistant", "text", "citations cache_control"),
    "image": ("user", "source", "cache_control"),
    "document": ("user", "source", "title context citations cache_control"),
    "tool_use": ("assistant", "id name input", "caller toolset_name cache_control"),
    "tool_result": ("user", "tool_use_id", "content is_error cache_control"),
    "thinking": ("assistant", "thinking signature", ""),
    "redacted_thinking": ("assistant", "data", ""),
}
MEDIA = {
    "image": {("base64", f"image/{kind}") for kind in ("png", "jpeg", "gif", "webp")},
    "document": {("base64", "application/pdf"), ("text", "text/plain")},
}
SEALS = {"thinking": "signature", "redacted_thinking": "data"}


class Refused(AssertionError):
    """The API would answer 400."""


def _need(condition, message):
    if not condition:
        raise Refused(message)


def check_request(body, *, paused=False):
    _need(not (extra := body.keys() - REQUEST_FIELDS), f"{extra}: Extra inputs are not permitted")
    _need(body.get("model") and body.get("max_tokens"), "model and max_tokens: Field required")
    system = _content(body["system"]) if "system" in body else []
    for block in system:
        _check_block(block, "user", "system")
    tools = body.get("tools", [])
    names = [tool.get("name") for tool in tools]
    _need(len(set(names)) == len(names), "tools: Tool names must be unique")
    for tool in tools:
        if "type" not in tool:
            _need(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "tools: name does not match its pattern")
            _need(tool["input_schema"].get("type") == "object", "tools: input_schema.type should be 'object'")
    messages = body.get("messages", [])
    check_history(messages, paused=paused)
    blocks = [block for message in messages for block in _content(message["content"])]
    marks = sum("cache_control" in each for each in [body, *system, *tools, *blocks])
    _need(marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
    for i, message in enumerate(messages):
        content = _content(message["content"])
        for j, block in enumerate(content):
            if block["type"] in SEALS:
                before = [*messages[:i], {"role": "assistant", "content": content[:j]}]
                problem = "it was edited, or the conversation before it has changed"
                _need(block == sign(block, body, before), f"messages.{i}.content.{j}: invalid thinking: {problem}")


def check_history(messages, *, paused=False):
    """Raise `Refused` unless the API takes `messages`, which are its own dicts or hookbus's `Message`s.

    `paused=True` lets the last message be the assistant's: after `pause_turn`, or to check a finished conversation.
    """
    turns = []
    for i, message in enumerate(messages):
        message = message if isinstance(message, dict) else _as_dict(message)
        _need(message.keys() == {"role", "content"}, f"messages.{i}: only role and content are permitted")
        role, content = message["role"], _content(message["content"])
        _need(content, f"messages.{i}: all messages must have non-empty content")
        for j, block in enumerate(content):
            _check_block(block, role, f"messages.{i}.content.{j}")
        _need(content[-1]["type"] not in SEALS, f"messages.{i}: the final block cannot be thinking")
        if turns and turns[-1][0] == role:  # The API joins neighbours of one role.
            turns[-1][1].extend(content)
        else:
            turns.append((role, list(content)))
    _need(turns and turns[0][0] == "user", "messages: the first message must use the user role")
    _need(paused or turns[-1][0] == "user", "messages: prefill is not supported; end with a user message")
    seen, waiting = set(), []
    for i, (_, content) in enumerate(turns):
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        _need(sorted(results) == sorted(waiting), f"turn {i}: tool_use ids {waiting} have tool_result ids {results}")
        first = content[: len(results)]
        _need(all(block["type"] == "tool_result" for block in first), f"turn {i}: tool_result blocks must come first")
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for call_id in waiting:
            _need(call_id not in seen, f"turn {i}: tool_use ids must be unique: {call_id}")
            seen.add(call_id)
    _need(not waiting, f"tool_use ids {waiting} have no tool_result")


def sign(block, body, before):
    """Return a thinking block sealed to its text, the model, the system prompt, the tools and all that precedes it."""

    def bare(blocks):
        return [{key: value for key, value in each.items() if key != "cache_control"} for each in blocks]

    said = [(message["role"], each) for message in before for each in bare(_content(message["content"]))]
    setting = [body["model"], bare(_content(body.get("system", []))), bare(body.get("tools", []))]
    seal = hashlib.sha256(json.dumps([setting, said, block.get("thinking")], sort_keys=True).encode()).hexdigest()
    return {**block, SEALS[block["type"]]: seal}


def _content(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _check_block(block, role, where):
    kind = block.get("type")
    _need(kind and kind != "opaque", f"{where}: {kind!r} is not a kind of block")
    if kind not in BLOCKS:  # The API gains kinds of block, and takes back those that it sent.
        return
    roles, required, optional = (set(words.split()) for words in BLOCKS[kind])
    _need(role in roles, f"{where}: a {kind} block cannot be in a {role} message")
    _need(required <= block.keys(), f"{where}: {required - block.keys()}: Field required")
    extra = block.keys() - required - optional - {"type"}
    _need(not extra, f"{where}: {extra}: Extra inputs are not permitted")
    if kind == "text":
        _need(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace text")
    elif kind == "tool_use":
        _need(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), f"{where}: id does not match its pattern")
        _need(block["name"] and isinstance(block["input"], dict), f"{where}: needs a name, and an object as input")
    elif kind == "tool_result":
        content = _content(block.get("content", []))
        _need(content or not block.get("is_error"), f"{where}: content cannot be empty if is_error is true")
        for part in content:
            _check_block(part, role, where)
    elif kind in MEDIA:
        source = block["source"]
        _need((source["type"], source["media_type"]) in MEDIA[kind], f"{where}: unsupported media type")
        _need(source["data"], f"{where}: the source cannot be empty")
        if source["type"] == "base64":
            base64.b64decode(source["data"], validate=True)


def _as_dict(message):
    """Only the shape of a `Message` is checked: its attachments and thinking are a model's to translate."""

    def convert(block):
        match type(block).__name__:
            case "Text":
                return {"type": "text", "text": block.text}
            case "ToolUse":
                return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
            case "ToolResult":
                return {"type": "tool_result", "tool_use_id": block.call_id, "content": [*map(convert, block.content)]}
        return {"type": "other"}

    return {"role": message.role, "content": [*map(convert, message.content)]}
