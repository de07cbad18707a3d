"""The model behind the chat request: a loopback server in another process, so that its CPU time is not counted.

It answers a prompt with a call of `lookup`, and the call's result with `DELTAS` words, in the Messages API or in Chat
Completions. Its replies are encoded beforehand, so that one core can feed hundreds of streams.
"""

from __future__ import annotations

import asyncio
import functools
import itertools
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

DELTAS = 200
MODEL = "claude-haiku-4-5"

_SENTENCE = "Your order left our store on Monday, and should be with you in 2 or 3 days."
_WORDS = [f"{word} " for word in itertools.islice(itertools.cycle(_SENTENCE.split()), DELTAS)]
REPLY = "".join(_WORDS)

_INPUT = '{"key": "A-17"}'
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_END = b"0\r\n\r\n"


@contextmanager
def running_api(pause: float) -> Iterator[str]:
    """Yield the URL of a server that leaves `pause` seconds between two deltas. With 0 it sends them in one write."""
    command = [sys.executable, __file__, str(pause)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        yield server.stdout.readline().strip()


@functools.lru_cache(maxsize=1024)
def _chunk(piece: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(piece), piece)


def _event(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _message(block: dict[str, Any], deltas: list[dict[str, Any]], stop_reason: str) -> list[bytes]:
    usage = {"input_tokens": 500, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": usage}
    opening = _event("message_start", message=message) + _event("content_block_start", index=0, content_block=block)
    closing = (
        _event("content_block_stop", index=0)
        + _event("message_delta", delta={"stop_reason": stop_reason}, usage={"output_tokens": len(deltas)})
        + _event("message_stop")
    )
    return [opening, *(_event("content_block_delta", index=0, delta=delta) for delta in deltas), closing]


def _data(**fields: Any) -> bytes:
    common = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    return f"data: {json.dumps(common | fields)}\n\n".encode()


def _choice(delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
    return _data(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])


def _completion(deltas: list[dict[str, Any]], finish_reason: str) -> list[bytes]:
    usage = {"prompt_tokens": 500, "completion_tokens": len(deltas), "total_tokens": 500 + len(deltas)}
    closing = _choice({}, finish_reason) + _data(choices=[], usage=usage) + b"data: [DONE]\n\n"
    return [_choice({"role": "assistant"}), *map(_choice, deltas), closing]


_TEXT_MESSAGE = _message({"type": "text", "text": ""}, [{"type": "text_delta", "text": w} for w in _WORDS], "end_turn")
_TEXT_COMPLETION = _completion([{"content": word} for word in _WORDS], "stop")


def reply(path: str, messages: list[Any]) -> list[bytes]:
    """The body of the reply, in the pieces in which it is sent."""
    last, call_id = messages[-1], f"call_{len(messages)}"
    if path.endswith("/chat/completions"):
        if last["role"] == "tool":
            return _TEXT_COMPLETION
        call = {"index": 0, "id": call_id, "type": "function", "function": {"name": "lookup", "arguments": _INPUT}}
        return _completion([{"tool_calls": [call]}], "tool_calls")
    if isinstance(last["content"], list) and last["content"][0]["type"] == "tool_result":
        return _TEXT_MESSAGE
    block = {"type": "tool_use", "id": call_id, "name": "lookup", "input": {}}
    return _message(block, [{"type": "input_json_delta", "partial_json": _INPUT}], "tool_use")


async def _serve(pause: float) -> None:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                body = await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
                first, *deltas, last = map(_chunk, reply(head.split()[1], json.loads(body)["messages"]))
                pieces = [_HEAD + first, *deltas, last + _END]
                if not pause:
                    pieces = [b"".join(pieces)]
                for piece in pieces:
                    writer.write(piece)
                    await writer.drain()
                    await asyncio.sleep(pause)
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with the process that started it.


if __name__ == "__main__":
    asyncio.run(_serve(float(sys.argv[1])))
