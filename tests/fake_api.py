"""A Messages API on loopback that plays a script, and answers 400 to any request that the real one refuses.

    script = [Reply(thinking("Hm."), tool_use("read_file", path="a.txt")), HttpError(529), "It says hello."]
    with FakeAPI(script) as api:
        model = Claude(base_url=api.url, api_key="dummy")
        ...
    api.requests    # each request's body; `api.received` has paths and headers too
    api.refusals    # why each 400 was given

A turn is a text, a `Reply`, an `HttpError` or a `Raw` body. A script is any iterable of turns, or a function from a
request's body to a turn. The server runs in threads, so tests, subprocesses and benchmarks can all use it. It also
answers at Bedrock's and Vertex's paths. `check_history(messages)` is the same check with no server.
"""

import base64
import contextlib
import itertools
import json
import re
import struct
import threading
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.api_rules import Refused, check_history, check_request, sign, standing

__all__ = ["FakeAPI", "HttpError", "Raw", "Refused", "Reply", "check_history", "text", "thinking", "tool_use"]

FAULTS = {
    "silence": "sends nothing, not even headers",
    "stall": "goes quiet half way",
    "pings": "sends only pings from half way on",
    "drop": "cuts the connection half way",
    "error": "sends an `error` event half way, under status 200",
    "garbage": "sends an event that is not JSON half way",
    "early_end": "ends the body properly, but without `message_stop`",
    "linger": "sends the whole reply, then never ends the body",
}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_ids = itertools.count(1)


def text(value, **fields):
    return {"type": "text", "text": value, **fields}


def thinking(value):
    """The server signs it for the conversation in which it is played."""
    return {"type": "thinking", "thinking": value}


def tool_use(name, raw=None, /, **input):
    """`raw` is streamed in place of the input's JSON, to play a call that is broken or cut off."""
    return {"type": "tool_use", "name": name, "input": input if raw is None else raw}


class Reply:
    """Blocks are texts or the API's own dicts. `chunk` is the characters in a delta; `fault` is a key of FAULTS.

    `model` is the one that answers, if not the one that was asked, and `container` the one in which its code ran.
    """

    def __init__(
        self,
        *blocks,
        stop_reason=None,
        usage=None,
        chunk=8,
        fault=None,
        error="overloaded_error",
        model=None,
        container=None,
    ):
        assert fault is None or fault in FAULTS, f"choose a fault from {list(FAULTS)}"
        self.blocks = [text(block) if isinstance(block, str) else block for block in blocks]
        calls = any(block["type"] == "tool_use" for block in self.blocks)
        self.stop_reason = stop_reason or ("tool_use" if calls else "end_turn")
        self.usage = {"input_tokens": 10, "output_tokens": 5, **(usage or {})}
        self.chunk, self.fault, self.error = chunk, fault, error
        self.model, self.container = model, container

    def events(self, body):
        model = self.model or body["model"]
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": []}
        so_far = {**self.usage, "output_tokens": 1, "iterations": None}
        yield {"type": "message_start", "message": {**message, "usage": so_far}}
        yield {"type": "ping"}
        played = []
        for index, block in enumerate(self.blocks):
            if block["type"] == "tool_use":
                block = {"id": f"toolu_{next(_ids):06}", **block}
            elif block["type"] in ("thinking", "redacted_thinking"):
                block = sign(block, body, [*body["messages"], {"role": "assistant", "content": played}])
            elif block["type"] == "fallback":
                played = standing(played)
            played.append(block)
            start, deltas = self._split(block)
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        usage = {"output_tokens": self.usage["output_tokens"], "input_tokens": None}
        usage["iterations"] = self.usage.get("iterations")
        ending = {"stop_reason": self.stop_reason, "container": self.container}
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}

    def _split(self, block):
        def pieces(kind, key, value):
            return [{"type": kind, key: value[i : i + self.chunk]} for i in range(0, len(value), self.chunk)]

        if block["type"] == "text":
            cited = [{"type": "citations_delta", "citation": each} for each in block.get("citations", ())]
            return {**block, "text": "", "citations": None}, cited + pieces("text_delta", "text", block["text"])
        if block["type"] == "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            deltas = [*pieces("thinking_delta", "thinking", block["thinking"]), signature]
            return {**block, "thinking": "", "signature": ""}, deltas
        if "input" in block:
            value = block["input"]
            raw = value if isinstance(value, str) else json.dumps(value) if value else ""
            return {**block, "input": {}}, pieces("input_json_delta", "partial_json", raw)
        return block, []


@dataclass
class HttpError:
    status: int
    message: str = "Something went wrong."
    headers: dict = field(default_factory=dict)
    details: dict | None = None


@dataclass
class Raw:
    """A body that is sent in exactly these chunks: a list in one write. With `drop`, the connection is then cut."""

    chunks: Iterable
    content_type: str = "text/event-stream"
    drop: bool = False
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    port: int


class FakeAPI:
    """`check=False` skips the rules, for a benchmark."""

    def __init__(self, script=(), *, check=True):
        turns = None if callable(script) else iter(script)
        self._next = script if turns is None else lambda body: next(turns, HttpError(400, "The script has run out."))
        self._check = check
        self._paused = set()
        self._lock = threading.Lock()
        self.closing = threading.Event()
        self.received = []
        self.refusals = []

    @property
    def requests(self):
        return [each.body for each in self.received]

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, received):
        body = received.body
        with self._lock:
            self.received.append(received)
            try:
                if self._check:
                    self.check(received)
            except Refused as refusal:
                self.refusals.append(str(refusal))
                return HttpError(400, str(refusal))
            turn = self._next(body)
            turn = Reply(turn) if isinstance(turn, str) else turn
            if isinstance(turn, Reply) and turn.stop_reason == "pause_turn":
                # A caller may continue a paused turn in a new message, or in the one that it had begun.
                self._paused |= {_roles(body["messages"]), _roles(body["messages"][:-1])}
            return turn

    def route(self, path, body):
        """The request's body as the API sees it, or None if nothing is served at that path."""
        if cloud := re.search(r"/models?/([^/]+?)(/invoke-with-response-stream|:streamRawPredict)$", path):
            return {**body, "model": cloud[1], "stream": True}
        return body if path.partition("?")[0] == "/v1/messages" else None

    def check(self, received):
        check_request(received.body, paused=_roles(received.body.get("messages", [])[:-1]) in self._paused)

    def error_body(self, turn):
        error = {"type": ERROR_TYPES.get(turn.status, "api_error"), "message": turn.message, "details": turn.details}
        return {"type": "error", "error": error}

    def frames(self, reply, received):
        """The reply's events in bytes, then a ping and an error event, which a fault may call for."""
        frame = _aws_frame if received.path.startswith("/model/") else sse_frame
        error = {"type": "error", "error": {"type": reply.error, "message": "It broke half way."}}
        return [frame(event) for event in reply.events(received.body)], frame({"type": "ping"}), frame(error)


def _roles(messages):
    return tuple(each["role"] for each in messages)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A cancelled client hangs up.
            super().handle()

    def do_POST(self):
        body = self.server.api.route(self.path, json.loads(self.rfile.read(int(self.headers["content-length"]))))
        if body is None:
            return self._refuse(HttpError(404, "Not found."))
        headers = {name.lower(): value for name, value in self.headers.items()}
        received = Received(self.path, headers, body, self.client_address[1])
        turn = self.server.api.answer(received)
        if isinstance(turn, Raw):
            return self._send_raw(turn)
        return self._refuse(turn) if isinstance(turn, HttpError) else self._play(turn, received)

    def _send_raw(self, turn):
        self._begin(turn.status, {"content-type": turn.content_type, "transfer-encoding": "chunked", **turn.headers})
        framed = (b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in turn.chunks if chunk)
        self.wfile.writelines([b"".join(framed)] if isinstance(turn.chunks, list) else framed)
        if turn.drop:
            self.close_connection = True
        else:
            self._send(b"")

    def _refuse(self, turn):
        data = json.dumps(self.server.api.error_body(turn)).encode()
        self._begin(turn.status, {"content-type": "application/json", "content-length": len(data), **turn.headers})
        self.wfile.write(data)

    def _play(self, reply, received):
        closing = self.server.api.closing
        bedrock = self.path.startswith("/model/")
        frames, ping, error = self.server.api.frames(reply, received)
        half = frames[: max(len(frames) // 2, 1)]
        sent = {
            None: frames,
            "linger": frames,
            "early_end": frames[:-1],
            "error": [*half, error],
            "garbage": [*half, b"event: content_block_delta\ndata: {nonsense\n\n"],
        }.get(reply.fault, half)
        if reply.fault != "silence":
            kind = "application/vnd.amazon.eventstream" if bedrock else "text/event-stream"
            self._begin(200, {"content-type": kind, "transfer-encoding": "chunked"})
            self._send(b"".join(sent))
        while reply.fault in ("silence", "stall", "pings", "linger") and not closing.wait(0.02):
            if reply.fault == "pings":
                self._send(ping)
        if reply.fault in (None, "early_end", "error", "garbage"):
            self._send(b"")
        else:
            self.close_connection = True

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def sse_frame(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _aws_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    pairs = {b":message-type": b"event", b":event-type": b"chunk", b":content-type": b"application/json"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in pairs.items())
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
