"""A server that sends too much, or nests too deep, gets a quick refusal that costs little memory."""

import gzip
import itertools
import json
import subprocess
import sys

import pytest

from actors import Agent, tool
from actors.model import ModelError
from tests.fake_api import Raw, Reply, tool_use
from tests.fake_openai import DONE, chunk

from .support import Service, ask

MEBIBYTE = b"x" * 2**20
# The client runs in a process of its own, whose memory and CPU time are capped once its imports are done.
CAPPED = """
import anyio, openai, resource, sys
from actors import Agent, OpenAI

async def main(url, own_client):
    where = {"base_url": url, "api_key": "dummy"}
    model = OpenAI("m", max_retries=0, **({"client": openai.AsyncClient(**where)} if own_client else where))
    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 500 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    async with Agent(model) as agent:
        for _ in range(int(sys.argv[4])):
            try:
                print("answered", (await agent.invoke("Hello.")).text == "Hi")
            except Exception as error:
                print(model.diagnose(error).code, len(str(error)) < 3000)

anyio.run(main, sys.argv[1], sys.argv[2] == "True", backend=sys.argv[3])
"""


def endless(start, piece, **options):
    return Raw(itertools.chain([start], itertools.repeat(piece)), **options)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize(("own_client", "backend"), [(False, "asyncio"), (False, "trio"), (True, "asyncio")])
def test_a_body_that_never_ends_is_given_up(own_client, backend):
    packed, gzipped = gzip.compress(MEBIBYTE * 16), {"content-encoding": "gzip"}
    bodies = [
        (endless(b"data: ", MEBIBYTE), "reply_too_large"),
        (endless(b"", b"data: " + MEBIBYTE + b"\n"), "reply_too_large"),
        (endless(b'{\n"text": "', MEBIBYTE), "reply_too_large"),
        (endless(b"", chunk(content=MEBIBYTE.decode())), "reply_too_large"),
        (endless(b"", b": " + MEBIBYTE + b"\n\n"), "reply_too_large"),
        (endless(b"", packed, headers=gzipped), "reply_too_large"),
        (endless(chunk("stop", content="Hi") + DONE, MEBIBYTE), "answered"),
        (endless(b'{"error": "', MEBIBYTE, status=500), "server_error"),
        (endless(b"", packed, status=400, headers=gzipped), "invalid_request"),
    ]
    with Service("chat", [body for body, _ in bodies]) as service:
        command = [sys.executable, "-c", CAPPED, service.url, str(own_client), backend, str(len(bodies))]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout.splitlines(), done.stderr) == ([f"{code} True" for _, code in bodies], "")


async def test_a_reply_of_ten_megabytes_is_read(kind):
    with Service(kind, [Reply("x" * 10**7, chunk=10**6)]) as service:
        assert len((await ask(service.model())).message.text) == 10**7


@pytest.mark.parametrize("depth", [200, 100_000])
async def test_a_block_that_is_nested_too_deep_is_a_bad_reply(depth):
    block = '{"type": "new", "value": ' + "[" * depth + "]" * depth + "}"
    events = [
        f'{{"type": "content_block_start", "index": 0, "content_block": {block}}}',
        '{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}',
        '{"type": "message_stop"}',
    ]
    body = Raw([f"data: {event}\n\n".encode() for event in events])
    with Service("messages", [body]) as service, pytest.raises(ModelError, match="nested over 100 deep") as caught:
        await ask(service.model())
    assert caught.value.code == "bad_reply"


@pytest.mark.parametrize("depth", [200, 100_000])
async def test_a_call_that_is_nested_too_deep_is_invalid(kind, depth):
    @tool
    def look(a: list) -> None:
        """Look."""

    written = '{"a": ' + "[" * depth + "]" * depth + "}"
    with Service(kind, [Reply(tool_use("look", written), chunk=10**6), "Sorry."]) as service:
        async with Agent(service.model(), tools=[look]) as agent:
            result = await agent.invoke("Look.")
    assert (result.text, "nested" in json.dumps(service.api.requests[1])) == ("Sorry.", True)


@pytest.mark.parametrize("depth", [900, 100_000])
async def test_an_error_that_is_nested_too_deep_keeps_its_status(kind, depth):
    with Service(kind, [Raw([b'{"error": {"message": ' + b"[" * depth + b"]" * depth + b"}}"], status=429)]) as service:
        model = service.model()
        with pytest.raises(service.sdk.RateLimitError) as caught:
            await ask(model)
    assert model.diagnose(caught.value).code == "rate_limited"
