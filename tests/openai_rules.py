"""What OpenAI's two APIs refuse, written from their reference and errors, independently of the code under test."""

import base64
import re

from tests.api_rules import PLACEHOLDER, SIGNATURES, Refused

COMMON = {"model", "stream", "store", "tools", "tool_choice", "parallel_tool_calls", "temperature", "metadata"}
CHAT_FIELDS = COMMON | {"messages", "stream_options", "response_format", "reasoning_effort"}
CHAT_FIELDS |= {"max_completion_tokens", "max_tokens"}
RESPONSES_FIELDS = COMMON | {"input", "instructions", "include", "max_output_tokens", "text", "reasoning"}
MESSAGE_FIELDS = {
    "system": {"content"},
    "user": {"content"},
    "assistant": {"content", "tool_calls", "reasoning_content", "reasoning", "reasoning_details"},
    "tool": {"content", "tool_call_id", "name"},
}


def need(condition, message):
    if not condition:
        raise Refused(message)


def check_chat(body):
    _check_fields(body, CHAT_FIELDS)
    for tool in body.get("tools", ()):
        _check_function(tool["function"])
    if output := body.get("response_format", {}).get("json_schema"):
        _check_strict(output["schema"], root=True)
    need(body["messages"], "Invalid 'messages': empty array.")
    waiting = []
    for i, message in enumerate(body["messages"]):
        where, role = f"messages[{i}]", message["role"]
        need(message.keys() - {"role"} <= MESSAGE_FIELDS[role], f"Unknown parameter in '{where}'.")
        if role == "tool":
            need(message["tool_call_id"] in waiting, f"'{where}' must be a response to a message with 'tool_calls'.")
            need(isinstance(message["content"], str), f"Invalid '{where}': a tool message holds only text.")
            waiting.remove(message["tool_call_id"])
            continue
        need(not waiting, f"These tool_call_ids did not have response messages: {waiting}")
        need(message["content"] or message.get("tool_calls"), f"Invalid value for '{where}': expected a string.")
        need(message.get("tool_calls") != [], f"Invalid '{where}.tool_calls': empty array.")
        for call in message.get("tool_calls", ()):
            _check_call(call["id"], call["function"], 40, waiting)
        if isinstance(message["content"], list):
            for j, part in enumerate(message["content"]):
                need(part["type"] in ("text", "image_url", "file"), f"Invalid value: '{where}.content[{j}].type'.")
                image, file = part.get("image_url", {}).get("url"), part.get("file", {}).get("file_data")
                _check_files(image, file, f"{where}.content[{j}].file.file_data")
    need(not waiting, f"These tool_call_ids did not have response messages: {waiting}")


def check_responses(body, reasoned):
    """`reasoned` has, by its id, each reasoning item that the server wrote and the id of the item after it."""
    _check_fields(body, RESPONSES_FIELDS)
    for tool in body.get("tools", ()):
        if tool["type"] == "function":
            _check_function(tool)
    if output := body.get("text", {}).get("format"):
        _check_strict(output["schema"], root=True)
    items, waiting = body["input"], []
    for i, item in enumerate(items):
        for reasoning_id, (_, follower) in reasoned.items():
            if follower and item.get("id") == follower:
                need(i and items[i - 1].get("id") == reasoning_id, f"'{follower}' lacks its required 'reasoning' item.")
        match item.get("type", "message"):
            case "reasoning":
                secret, follower = reasoned.get(item.get("id"), (None, None))
                need(item.get("encrypted_content"), f"Item '{item.get('id')}' not found. Items are not persisted.")
                need(item["encrypted_content"] == secret, f"The content of item {item['id']} could not be verified.")
                following = [each.get("id") for each in items[i + 1 : i + 2]]
                need(following == [follower], f"Item '{item['id']}' was provided without its required following item.")
            case "function_call":
                _check_call(item["call_id"], item, 64, waiting)
            case "function_call_output":
                need(item["call_id"] in waiting, f"No tool call found for the output of {item['call_id']}.")
                waiting.remove(item["call_id"])
                _check_parts(item["output"], "user", f"input[{i}].output")
            case "additional_tools":
                need(item["role"] == "developer" and item["tools"], f"Invalid 'input[{i}]'.")
            case "message":
                _check_parts(item["content"], item["role"], f"input[{i}].content")
            case kind:
                need(kind == "web_search_call", f"Invalid value: '{kind}'.")
    need(not waiting, f"No tool output found for function call {waiting}.")


def _check_fields(body, known):
    need(not (unknown := body.keys() - known), f"Unknown parameter: {unknown}.")
    need(body.get("tools") != [], "Invalid 'tools': empty array.")
    for name in ("tool_choice", "parallel_tool_calls"):
        need(name not in body or "tools" in body, f"'{name}' is only allowed when 'tools' are specified.")


def _is_name(name):
    return re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)


def _check_function(function):
    where, schema = f"Invalid schema for function '{function['name']}'", function["parameters"]
    need(_is_name(function["name"]), "Invalid 'tools': a name does not match its pattern.")
    need(schema.get("type") == "object" and "properties" in schema, f"{where}: object schema missing properties.")
    need(not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, f"{where}: not allowed at the top level.")
    for each in schema["properties"].values():
        need(each.get("type") != "array" or isinstance(each.get("items"), dict), f"{where}: array missing items.")


def _check_call(call_id, function, longest, waiting):
    need(0 < len(call_id) <= longest and call_id not in waiting, "Invalid call id: too long, or repeated.")
    need(_is_name(function["name"]), "Invalid function name: it does not match its pattern.")
    need(isinstance(function["arguments"], str), "Invalid type for a function's arguments: expected a string.")
    waiting.append(call_id)


def _check_parts(content, role, where):
    allowed = ("output_text",) if role == "assistant" else ("input_text", "input_image", "input_file")
    for j, part in enumerate([] if isinstance(content, str) else content):
        need(part["type"] in allowed, f"Invalid value: '{where}[{j}].type'.")
        _check_files(part.get("image_url"), part.get("file_data"), f"{where}[{j}].file_data")


def _check_files(image_url, file_url, where):
    if image_url and image_url.startswith("data:"):
        data = base64.b64decode(image_url.partition(",")[2], validate=True)
        is_sound = data.startswith(tuple(SIGNATURES.values())) and (b"PNG" not in data[:4] or b"IEND" in data)
        need(is_sound or len(data) <= PLACEHOLDER, "You uploaded an unsupported image.")  # It names no part.
    if file_url:
        data = base64.b64decode(file_url.partition(",")[2], validate=True)
        is_sound = b"%%EOF" in data or len(data) <= PLACEHOLDER
        need(file_url.startswith("data:application/pdf;base64,") and is_sound, f"Invalid file data: '{where}'.")


def _check_strict(schema, *, root=False):
    where = "Invalid schema for response_format"
    need(not root or schema.get("type") == "object", f"{where}: the root must be an object.")
    need(schema.keys() & {"type", "anyOf", "$ref"}, f"{where}: schema must have a 'type' key.")
    need(not schema.keys() & {"default", "oneOf", "allOf"}, f"{where}: a keyword is not permitted.")
    if schema.get("type") == "object":
        need(schema.get("additionalProperties") is False, f"{where}: 'additionalProperties' must be false.")
        need(set(schema["required"]) == schema["properties"].keys(), f"{where}: 'required' must hold every key.")
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for each in inner + ([schema["items"]] if "items" in schema else []):
        _check_strict(each)
