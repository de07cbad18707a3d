"""The SDK's exceptions as stable codes."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

import anthropic

from .model import Failure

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
# An error in mid-stream arrives under status 200. Its type, the API's or Bedrock's, says what the status would be.
_STATUSES = {
    "invalid_request_error": 400,
    "validationException": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "throttlingException": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}
# The API has no code for an overflow, only words. These are its own, Bedrock's and llama.cpp's.
_OVERFLOW = re.compile(r"(prompt|input) is too long|exceeds? (the )?(available )?context", re.IGNORECASE)


def classify(error: anthropic.AnthropicError) -> Failure:
    if isinstance(error, anthropic.APIConnectionError):
        return Failure("connection", retryable=True)
    if isinstance(error, anthropic.CredentialsError):
        return Failure("authentication")
    if not isinstance(error, anthropic.APIStatusError):
        return Failure(retryable=isinstance(error, anthropic.RetryableError))
    status = error.status_code if error.status_code != 200 else _STATUSES.get(error.type or "", 500)
    if status == 400 and _OVERFLOW.search(error.message):
        return Failure("context_overflow")
    if (error.error_code or "").endswith("spend_limit_reached"):  # It may come as a 429, but waiting does not help.
        return Failure("billing")
    code = _CODES.get(status, "server_error" if status >= 500 else "invalid_request")
    headers = error.response.headers
    advice = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    retryable = (status in (408, 409, 429) or status >= 500) if advice is None else advice
    return Failure(code, retryable, _retry_after(headers))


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
