"""Whose client a model uses, and what becomes of its connections."""

import asyncio
import gc
import ssl
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from actors import Agent, InvocationCancelled
from actors.model import Failure, ModelError, ModelRequest
from hookbus import TextDeltaEvent
from tests.fake_api import HttpError, Reply
from tests.loops import run

from .support import HELLO, Service, ask

LONG = "word " * 40
PROGRAM = """
import asyncio, gc, sys
from actors import Agent, BlockingAgent, Claude

model = Claude(base_url=sys.argv[1], api_key="dummy")

async def ask():
    async with Agent(model) as agent:
        print((await agent.invoke("Hello")).text)
"""


async def test_agents_that_follow_one_another_share_a_connection_and_load_no_certificates(kind, monkeypatch):
    with Service(kind, lambda body: "Hi") as service:
        shared = service.model()
        for model in shared, shared, service.model():
            async with Agent(model) as agent:
                await agent.invoke("Hello")
            monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", None)
    assert len({each.port for each in service.api.received}) == 1


async def test_models_that_share_connections_share_no_key_and_no_cookie(kind):
    with Service(kind, [HttpError(500, headers={"set-cookie": "tenant=ann"}), "Hi"]) as service:
        service.url = service.url.replace("127.0.0.1", "localhost")  # aiohttp keeps no cookie for an address anyway.
        with pytest.raises(service.sdk.InternalServerError):
            await ask(service.model(api_key="ann"))
        await ask(service.model(api_key="bob"))
    assert "ann" not in str(service.api.received[1].headers)
    assert "bob" in str(service.api.received[1].headers)


def test_one_model_serves_one_event_loop_after_another_and_leaves_nothing_open(kind):
    with Service(kind, ["One", "Two", "Three"]) as service, warnings.catch_warnings(record=True) as leaks:
        gc.collect()
        warnings.simplefilter("always", ResourceWarning)
        model = service.model()
        replies = [run(loop, ask, model) for loop in ("asyncio", "trio", "uvloop")]
        assert [reply.message.text for reply in replies] == ["One", "Two", "Three"]
        del model
        gc.collect()
    assert [str(each.message) for each in leaks] == []


def test_one_model_serves_many_threads_and_their_loops_at_once(kind):
    async def chat(model):
        async with Agent(model) as agent:
            await anyio.to_thread.run_sync(together.wait)
            return [(await agent.invoke("Hello")).text for _ in range(3)]

    loops = ["asyncio", "uvloop", "trio"] * 2
    together = threading.Barrier(len(loops))
    with Service(kind, lambda body: "Hi") as service, ThreadPoolExecutor(len(loops)) as threads:
        model = service.model()
        assert list(threads.map(lambda loop: run(loop, chat, model), loops)) == [["Hi"] * 3] * len(loops)
    assert len({each.port for each in service.api.received}) == len(loops)


@pytest.mark.parametrize(
    "ending",
    [
        "asyncio.run(ask())",
        "with BlockingAgent(model) as agent: print(agent.invoke('Hello').text)",
        "asyncio.new_event_loop().run_until_complete(ask())",
        "loop = asyncio.new_event_loop(); loop.run_until_complete(ask()); loop.close(); del loop; gc.collect()",
    ],
    ids=["asyncio", "blocking", "a loop that is left open", "a loop that is only closed"],
)
def test_a_program_ends_with_no_word_about_an_unclosed_session(ending):
    with Service("messages", ["Hi"]) as service:
        code = f"{PROGRAM}\n{ending}"
        done = subprocess.run([sys.executable, "-c", code, service.url], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Hi\n", "")


async def test_no_call_waits_for_anothers_connection():
    async def started(text):
        heard.append(text)
        if len(heard) == 120:
            group.cancel_scope.cancel()

    heard = []
    with Service("messages", lambda body: Reply("word", "word", fault="stall")) as service:
        model = service.model()
        with anyio.fail_after(30):
            async with anyio.create_task_group() as group:
                for _ in range(120):
                    group.start_soon(model.respond, ModelRequest(HELLO, None, (), started))
    assert len(heard) == 120


def test_a_users_asyncio_client_works_before_and_after_an_agent_and_closes(kind):
    def enough(event: TextDeltaEvent) -> None:
        event.stop("Enough.")

    async def main(service):
        async with service.sdk.AsyncClient(base_url=service.url, api_key="dummy") as client:
            path = "/v1/messages" if kind == "messages" else "/chat/completions"
            body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
            body |= {"max_tokens": 9} if kind == "messages" else {}
            await client.post(path, body=body, cast_to=str)
            async with Agent(service.model(client=client)) as agent:
                first = await agent.invoke("Hello")
                with pytest.raises(InvocationCancelled):
                    await agent.invoke("Go on", hooks=[enough])
                second = await agent.invoke("Again")
            await client.post(path, body=body, cast_to=str)
        return first.text, second.text, client.is_closed()

    with Service(kind, ["Mine", "One", Reply(LONG, fault="stall"), "Two", "Mine"]) as service:
        gc.collect()
        with warnings.catch_warnings(record=True) as leaks:
            warnings.simplefilter("always", ResourceWarning)
            assert asyncio.run(main(service)) == ("One", "Two", True)
            gc.collect()
    assert [str(each.message) for each in leaks] == []
    assert service.api.received[0].port == service.api.received[1].port


async def test_a_key_that_was_missing_is_looked_for_again(kind, monkeypatch, tmp_path):
    for name in ("HOME", "XDG_CONFIG_HOME"):  # Anthropic's SDK looks for a profile there.
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "not for models")
    variable = "ANTHROPIC_API_KEY" if kind == "messages" else "OPENAI_API_KEY"
    with Service(kind, ["Hi"]) as service:
        model = service.model(api_key=None)
        with pytest.raises(ModelError, match=f"No API key was found. Set {variable}") as caught:
            await ask(model)
        assert model.diagnose(caught.value) == Failure("authentication")
        monkeypatch.setenv(variable, "dummy")
        assert (await ask(model)).message.text == "Hi"
