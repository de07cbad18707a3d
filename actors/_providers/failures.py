"""What a server's error means: a stable code, whether to try again, and which blocks are to blame.

Servers agree on little here. An overflow comes as a 400, a 413 or a 500, and an empty account as a 400, a 402 or a 429.
So an error's `code` or `type` counts first, then its words, and its status last.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeAlias

from hookbus import Block, Document, Image, Opaque, Thinking

from ..model import Failure
from .blocks import Json, Traced, image_link

# Where a block stands in a request: the index of its message, then those within that message.
_Place: TypeAlias = tuple[int, ...]

_NO_IMAGES = (
    r"\bsupport (images|vision|image input)|(images|image_url|image inputs?) (is|are) (not|only) supported"
    r"|unknown variant `image_url`|not a multimodal model|required for image input|content must be a string"
)
_STALE_REASONING = (
    r"encrypted.content|thought.signature|signature\W+in\W+thinking|thinking\W+ blocks.{0,60} cannot be modified"
    r"|reasoning(_content|_details)?' is unsupported"
)
# Each failure with what an error's code or type matches, and what its words do.
_KNOWN = [
    (
        Failure("context_overflow"),
        r"context_length_exceeded|exceed_context_size_error",
        r"(prompt|input)( is)? too long|(exceed(s|ed)?|longer than|greater than) [\w' ]{0,30}context"
        r"|maximum (context|prompt|allowed input|model) length|input token count.{0,30} exceeds"
        r"|exceeded model token limit|reduce the length of the messages",
    ),
    (
        Failure("billing"),
        r"insufficient_quota|billing_(hard_limit_reached|not_active)|exceeded_current_quota_error|.*spend_limit_reached",
        r"credit balance is too low|insufficient (balance|credits|funds)|(any|all available) credits"
        r"|specified (workspace )?API usage limits",
    ),
    (
        Failure("refusal"),
        r"content_filter|invalid_prompt|data_inspection_failed|(?!.*image).*_policy(_violation)?",
        r"blocked by content filtering|requires moderation|content exists risk",
    ),
    (Failure("authentication"), r"invalid_api_key", r"API key not valid|pass a valid API key"),
    (Failure("invalid_request"), r"invalid_encrypted_content|.*image.*", f"{_NO_IMAGES}|{_STALE_REASONING}"),
    (Failure("not_found"), r"model_not_found", None),
    (Failure("bad_reply", retryable=True), r"tool_use_failed", None),  # Groq's, for a call that is not valid.
]
_CODES = {
    401: "authentication",
    402: "billing",
    403: "permission",
    404: "not_found",
    408: "timeout",
    409: "conflict",
    413: "context_overflow",
    429: "rate_limited",
    504: "timeout",
    529: "overloaded",
}
# An error in mid-stream arrives under the status 200. Its code or type says what the status would be.
_STATUSES = {
    **{str(status): status for status in range(400, 600)},
    **dict.fromkeys(("invalid_request_error", "validationException"), 400),
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "too_many_requests", "throttlingException"), 429),
    **dict.fromkeys(("overloaded_error", "server_is_overloaded"), 529),
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "timeout_error": 504,
}
_LONGEST_COMPLAINT = 2000  # Some servers quote the whole request after it.
# As in `messages.2.content.0.image` and `input[2].content[0].file_data`.
_PATH = re.compile(r"\b(?:messages|input)(?:\.?\[\d+]|\.\w+)+")
_ABOUT_AN_IMAGE = re.compile(r"\bimage(s|_url)?\b", re.IGNORECASE)
# "Expected text or image_url" is how a server that reads no documents refuses one.
_ABOUT_A_DOCUMENT = re.compile(r"\b(pdf|file)s?\b|text or image", re.IGNORECASE)
# A tool or an option may be called "image" or "file" too.
_ABOUT_THE_SETUP = re.compile(r"\b(tools|function|schema|parameter)\b", re.IGNORECASE)


def error_fields(body: object) -> Json:
    """The object that describes an error, out of whatever its server wraps it in. It has a `message`."""
    while True:
        match body:
            case [inner, *_] | {"error": dict(inner)}:
                body = inner
            case dict():
                return {**body, "message": body.get("message") or body.get("error") or body.get("detail") or ""}
            case _:
                return {"message": body or ""}


def complaint_in(error: Exception) -> str:
    """The server's words. OpenRouter keeps those of the server behind it apart from its own."""
    match error_fields(getattr(error, "body", None)):
        case {"message": message, "metadata": {"raw": raw}}:
            return f"{message} {raw}"[:_LONGEST_COMPLAINT]
        case fields:
            return str(fields["message"] or error)[:_LONGEST_COMPLAINT]


def classify(sdk: Any, error: Any) -> Failure | None:
    """What an exception of this SDK means, or None for any other."""
    if isinstance(error, (sdk.APIConnectionError, getattr(sdk, "RetryableError", ()))):
        return Failure("connection", retryable=True)
    if isinstance(error, getattr(sdk, "CredentialsError", ())):
        return Failure("authentication")
    if not isinstance(error, sdk.APIStatusError):
        return None
    fields, complaint = error_fields(error.body), complaint_in(error)
    names = [str(fields.get(key)) for key in ("code", "status_code", "type")] + [str(getattr(error, "error_code", ""))]
    for failure, named, worded in _KNOWN:
        if any(re.fullmatch(named, name[:100]) for name in names) or (worded and _says(worded, complaint)):
            return failure
    status, headers = error.status_code, error.response.headers
    if status == 200:
        status = next((_STATUSES[name] for name in names if name in _STATUSES), 500)
    if status == 503 and _says("overloaded", complaint):
        status = 529
    code = _CODES.get(status, "server_error" if status >= 500 else "invalid_request")
    is_passing = status in (408, 409, 429) or status >= 500
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry"), is_passing)
    return Failure(code, retryable, _retry_after(headers))


def _says(pattern: str, complaint: str) -> bool:
    return re.search(pattern, complaint, re.IGNORECASE) is not None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif value.endswith("GMT"):
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except ValueError:
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def refused_blocks(error: Exception, body: Json, blocks: list[Block]) -> list[Block]:
    """The files, reasoning and providers' own blocks that a refusal is about, among all the `blocks` of its request."""
    complaint = complaint_in(error)
    # What is wrong with one of these is wrong with all, and to find them one by one would use up the retries.
    if _says(_STALE_REASONING, f"{getattr(error, 'code', '')} {complaint}"):
        return [block for block in blocks if type(block) is Thinking]
    if _says(_NO_IMAGES, complaint):
        return list(filter(_is_image, blocks))
    messages = body.get("messages") or body.get("input") or []
    parts, path = dict(_traced(messages, ())), _PATH.search(complaint)
    named = tuple(map(int, re.findall(r"\b\d+\b", path[0] if path else "")))
    if named and named[0] >= len(messages):  # A gateway counts the messages of its own request.
        named = ()
    for place, part in parts.items():
        has_its_id = isinstance(part.get("id"), str) and re.search(rf"\b{re.escape(part['id'])}\b", complaint)
        if has_its_id or place == named[: len(place)]:
            return [part.block]
    if _ABOUT_THE_SETUP.search(complaint):
        return []
    # It names no file, and at most a message. The earlier files have been taken before, so the latest are to blame.
    nearest = [place for place in parts if place[: len(named)] == named]
    for message in sorted({place[0] for place in nearest}, reverse=True):
        for words, is_of_that_kind in (_ABOUT_A_DOCUMENT, _is_document), (_ABOUT_AN_IMAGE, _is_image):
            suspects = [parts[at].block for at in nearest if at[0] == message and is_of_that_kind(parts[at].block)]
            if suspects and words.search(complaint):
                return suspects
    return []


def _traced(encoded: object, place: _Place) -> Iterator[tuple[_Place, Traced]]:
    if isinstance(encoded, Traced):
        yield place, encoded
    elif isinstance(encoded, list):
        for index, part in enumerate(encoded):
            yield from _traced(part, (*place, index))
    elif isinstance(encoded, dict):
        yield from _traced(encoded.get("content") or encoded.get("output"), place)


def _is_image(block: Block) -> bool:
    return isinstance(block, Image) or (isinstance(block, Opaque) and image_link(block) is not None)


def _is_document(block: Block) -> bool:
    if isinstance(block, Opaque):
        return block.data.get("type") in ("document", "file", "input_file")
    return isinstance(block, Document)
