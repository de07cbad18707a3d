"""What every model behind an SDK does: it makes an attempt, counts what that cost, and says what a failure means."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Collection
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from hookbus import Document, Image, Message, Usage
from hookbus.lowlevel import whole

from ..model import Failure, Model, ModelError, ModelReply, ModelRequest
from .attachments import Limits
from .blocks import Json, all_blocks
from .failures import classify, complaint_in, refused_blocks
from .options import check_options, for_telemetry, unforced
from .reader import Reader
from .servers import server_for
from .transport import Transport


class Provider(Model):
    """The base of `Claude` and `OpenAI`. Each sets `_limits` and `_path`, calls `_set_options`, and has `_write`."""

    _limits: Limits
    _path: str

    def __init__(
        self, model: str, transport: Transport, max_retries: int, allow_server_tools: bool, host: str | None = None
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise TypeError(f"model is an id, as in {type(self).__name__}('its-id'). Your own client goes in client=.")
        whole("max_retries", max_retries, 0)
        self.id = model
        self.max_retries = max_retries
        self._transport = transport
        self._allow_server_tools = allow_server_tools
        maker = transport.sdk.__name__
        address = transport.address or os.environ.get(f"{maker.upper()}_BASE_URL") or f"//api.{maker}.com"
        self._host = str(urlsplit(address).hostname)
        self._server = server_for(host or self._host, model)
        self.provider = self._server.provider or maker
        self._refused_schemas: set[bytes] = set()
        # Kept beside each exception, so that the exception stays the SDK's own.
        self._failures: WeakKeyDictionary[Exception, Failure] = WeakKeyDictionary()

    def _set_options(self, given: Json, known: Collection[str]) -> None:
        self._options, self._sdk_options = check_options(
            type(self).__name__, given, known, allow_server_tools=self._allow_server_tools
        )
        self.telemetry_settings = for_telemetry(self._options, self._transport.address)

    @abstractmethod
    def _write(self, request: ModelRequest, body: Json) -> Reader:
        """Add the request to a body that holds the options, and return what will read the reply."""

    async def respond(self, request: ModelRequest) -> ModelReply:
        """Make one attempt at a reply, and pass its pieces to the request's callbacks as they arrive."""
        schema, plain = msgspec.json.encode(request.output_schema), replace(request, output_schema=None)
        if request.output_schema is None or schema in self._refused_schemas:
            return await self._attempt(plain)
        try:
            return await self._attempt(request)
        except self._transport.sdk.APIStatusError as error:
            is_unexplained = error.status_code in (400, 422) and self.diagnose(error) == Failure("invalid_request")
            if not is_unexplained or self._prepare(plain)[0] == self._prepare(request)[0]:
                raise
        # Servers and models differ in the schemas that they can enforce, and only a refusal tells. It cost nothing,
        # and the system prompt asks for the same JSON.
        reply = await self._attempt(plain)
        self._refused_schemas.add(schema)
        return reply

    def diagnose(self, error: Exception) -> Failure:
        """Give an exception from `respond` its code, and say what the attempt cost and which blocks were refused."""
        return self._failures.get(error) or classify(self._transport.sdk, error) or super().diagnose(error)

    def refuses(self, attachment: Image | Document) -> str | None:
        """Say why the API would not take this file, going by its type and size."""
        return self._limits.refusal(attachment)

    def _prepare(self, request: ModelRequest) -> tuple[Json, Reader]:
        body = {**self._options, "model": self.id, "stream": True}
        # A choice that forces a call would force it again after each result, and the model could never answer.
        if "tool_choice" in body and (request.has_called or any(last.results for last in request.messages[-1:])):
            body["tool_choice"] = unforced(body["tool_choice"])
        return body, self._write(request, body)

    async def _attempt(self, request: ModelRequest) -> ModelReply:
        body: Json = {}
        reader = Reader(request, self.id, self._allow_server_tools)  # It stands in if no request can be written.
        try:
            body, reader = self._prepare(request)
            reply = await self._transport.exchange(self._path, body, self._sdk_options, reader)
        except BaseException as error:
            # A provider charges for what it has begun, and reports that only at the end.
            has_begun = reader.written or not isinstance(error, Exception)
            usage = self._charged(reader.estimated_usage() if has_begun else reader.usage)
            request.on_usage(usage)
            if not isinstance(error, self._transport.sdk.APIError | ModelError):
                raise
            if self._note_failure(error, request, body, usage).code != "refusal":
                raise
            # A filter reports as an error what a model reports as a reply. As a reply, the loop takes the turn out of
            # the history, where it would have every later prompt refused.
            return ModelReply(Message.assistant(), "refusal", usage)
        reply = replace(reply, usage=self._charged(reply.usage))
        request.on_usage(reply.usage)
        return reply

    def _charged(self, usage: Usage) -> Usage:
        """Name the provider, if it is not the API's maker, so that its own prices apply."""
        if self.provider == self._transport.sdk.__name__ or not usage.total_tokens:
            return usage
        return replace(usage, provider=self.provider)

    def _note_failure(self, error: Exception, request: ModelRequest, body: Json, usage: Usage) -> Failure:
        failure = replace(self.diagnose(error), usage=usage)
        if failure.code == "invalid_request":
            blocks = list(all_blocks(request.messages))
            unsendable = [block for block in blocks if isinstance(block, Image | Document) and self.refuses(block)]
            failure = replace(failure, refused=tuple(unsendable or refused_blocks(error, body, blocks)))
        elif failure.code == "authentication":
            self._transport.forget_key()
        if isinstance(getattr(error, "body", None), list):  # Gemini's form, whose words the SDK leaves out.
            error.args = (f"{error} - {complaint_in(error)}",)
        self._failures[error] = failure
        return failure
