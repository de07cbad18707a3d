"""Each service that the table knows, as a loopback server that refuses what the real one does.

The rules here are written from the services' references and errors, and not from the table. A model is given the
service's real address, and a transport that hands every request to loopback, so nothing leaves the machine.
"""

import json
import re
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import urlsplit

import anthropic
import httpx2
import openai
import pytest

from actors import Agent, Claude, OpenAI, tool
from actors._providers.servers import TABLE
from actors.policies import Retry
from hookbus import Image, Message, Opaque, Text, ToolResult, ToolSpec
from tests.fake_api import FakeAPI, HttpError, Raw, Reply, thinking, tool_use
from tests.fake_openai import DONE, FakeOpenAI, chunk
from tests.openai_rules import need

from .support import HELLO, ask, png

TOOLS = [ToolSpec("look")]


def responses_only(body):
    need("input" in body, "Function tools are not supported in /v1/chat/completions. Use /v1/responses.")


def no_encrypted_reasoning(body):
    need("input" in body and "include" not in body, "Encrypted content is not supported with this model.")


def newer_bound(body):
    need("messages" in body and "max_tokens" not in body, "Unsupported parameter: use 'max_completion_tokens'.")


def older_bound(body):
    need("messages" in body and "max_tokens" in body, "The reply has no bound.")


def no_store(body):
    need("store" not in body, "Unknown name 'store'.")


def no_stream_options(body):
    need("stream_options" not in body, "Extra inputs are not permitted: stream_options.")


def nine_characters(body):
    for message in body["messages"]:
        for call in message.get("tool_calls", ()):
            need(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]), "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")


def alternating(body):
    roles = [message["role"] for message in body["messages"]]
    for pair in pairwise(roles):
        need(pair not in [("tool", "user"), ("user", "user"), ("assistant", "assistant")], f"Unexpected roles {pair}.")
    need(roles[-1] != "assistant", "Expected last role User or Tool.")


def reasoning_back(body):
    for message in body["messages"]:
        need("reasoning_content" in message or "tool_calls" not in message, "reasoning_content must be passed back.")


def no_foreign_reasoning(body):
    for message in body["messages"]:
        need(message.get("reasoning_content", "own").strip(), "Property 'reasoning_content' is unsupported.")


def signed(body):
    for message in body["messages"]:
        for call in message.get("tool_calls", ())[:1]:
            need(call.get("extra_content", {}).get("google"), "Function call is missing a thought_signature.")


class Known(NamedTuple):
    url: str
    model: str
    provider: str
    rules: list


MISTRALS = [older_bound, nine_characters, alternating]
PLAIN = [older_bound, no_store]
SERVICES = {
    "Anthropic": Known("https://api.anthropic.com", "claude-opus-5-6", "anthropic", []),
    "Anthropic's chat": Known("https://api.anthropic.com/v1", "claude-haiku-4-5", "anthropic", PLAIN),
    "OpenAI": Known("https://api.openai.com/v1", "gpt-6-sol", "openai", [responses_only]),
    "OpenAI's older": Known("https://api.openai.com/v1", "gpt-4o-mini", "openai", [no_encrypted_reasoning]),
    "Azure": Known("https://a.openai.azure.com/openai/v1", "ours", "azure.ai.openai", [newer_bound]),
    "Azure's newest": Known("https://a.openai.azure.com/openai/v1", "gpt-5.6", "azure.ai.openai", [responses_only]),
    "a gateway to GPT": Known("http://127.0.0.1/v1", "openai/o3", "openai", [newer_bound]),
    "Ollama": Known("http://127.0.0.1/v1", "qwen3:8b", "openai", [older_bound]),
    "a local Mistral": Known("http://127.0.0.1/v1", "Devstral-Small", "openai", MISTRALS),
    "a local Gemma": Known("http://127.0.0.1/v1", "gemma-3", "openai", [older_bound, alternating]),
    "Mistral": Known("https://api.mistral.ai/v1", "ft:ours", "mistral_ai", [*MISTRALS, no_store, no_stream_options]),
    "DeepSeek": Known("https://api.deepseek.com", "deepseek-v4-pro", "deepseek", [*PLAIN, reasoning_back]),
    "Moonshot": Known("https://api.moonshot.ai/v1", "kimi-k2.5", "moonshotai", [*PLAIN, reasoning_back]),
    "Gemini": Known("https://generativelanguage.googleapis.com/v1", "gemini-3-flash", "gcp.gemini", [*PLAIN, signed]),
    "Vertex": Known("https://aiplatform.googleapis.com/v1", "google/gemini-3-pro", "gcp.vertex_ai", [*PLAIN, signed]),
    "Bedrock": Known("https://bedrock-runtime.us-east-1.amazonaws.com/v1", "qwen.qwen3", "aws.bedrock", PLAIN),
    "Groq": Known("https://api.groq.com/openai/v1", "kimi-k2-instruct", "groq", [*PLAIN, no_foreign_reasoning]),
    "Cerebras": Known("https://api.cerebras.ai/v1", "deepseek-r1", "cerebras", [*PLAIN, no_foreign_reasoning]),
    "Perplexity": Known("https://api.perplexity.ai", "sonar-pro", "perplexity", [*PLAIN, alternating]),
    "xAI": Known("https://api.x.ai/v1", "grok-4", "x_ai", PLAIN),
    "OpenRouter": Known("https://openrouter.ai/api/v1", "google/gemini-3.1-pro", "openrouter", [older_bound, signed]),
    "Together": Known("https://api.together.xyz/v1", "mistralai/Mixtral-8x7B", "together", MISTRALS),
    "Fireworks": Known("https://api.fireworks.ai/v1", "models/deepseek-v3", "fireworks", [older_bound, reasoning_back]),
}


class Strict(FakeOpenAI):
    def check(self, received):
        super().check(received)
        (known,) = [each for each in SERVICES.values() if each.model == received.body["model"]]
        assert received.headers["host"] == urlsplit(known.url).hostname
        for rule in known.rules:
            rule(received.body)


class ToLoopback(httpx2.AsyncHTTPTransport):
    def __init__(self, api):
        super().__init__(verify=False)
        self._port = urlsplit(api.url).port

    async def handle_async_request(self, request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self._port)
        return await super().handle_async_request(request)


@asynccontextmanager
async def models(*script):
    """Yields each service's model by its name, and the bodies that they sent. All of them play the one script."""
    turns, sent = iter(script), []

    def play(body):
        sent.append(body)
        return next(turns)

    def model(name, known):
        if name == "Anthropic":
            client = anthropic.AsyncClient(base_url=known.url, api_key="dummy", http_client=to_messages)
            return Claude(known.model, client=client)
        client = openai.AsyncClient(base_url=known.url, api_key="dummy", http_client=to_others)
        return OpenAI(known.model, client=client, max_tokens=100)

    with FakeAPI(play) as messages, Strict(play) as others:
        to_messages, to_others = [httpx2.AsyncClient(transport=ToLoopback(api)) for api in (messages, others)]
        async with to_messages, to_others:
            yield {name: model(name, known) for name, known in SERVICES.items()}, sent
    assert messages.refusals + others.refusals == []


def looking(thought):
    return Reply(thinking(thought), "Looking.", tool_use("look"), tool_use("look"))


def results_for(reply):
    shots = [ToolResult((Text("Seen."), Image(png(), "image/png")), call_id=call.id) for call in reply.message.calls]
    return [reply.message, Message.user(*shots)]


def test_every_row_of_the_table_has_a_server():
    for hosts, names, _ in TABLE:
        addresses = [(urlsplit(known.url).hostname, known.model.lower()) for known in SERVICES.values()]
        assert any(re.fullmatch(hosts, host) and re.search(names, name) for host, name in addresses), (hosts, names)


@pytest.mark.parametrize("name", SERVICES)
async def test_an_agent_with_no_option_set_works_on_each_and_falls_back_to_it(name):
    @tool
    def look() -> str:
        """Look."""
        return "Seen."

    down = HttpError(500, headers={"retry-after-ms": "1"})
    async with models(looking("Hm."), down, looking("Ah."), "Done.") as (all_models, _):
        first, model = all_models["OpenAI" if name == "Anthropic" else "Anthropic"], all_models[name]
        async with Agent(first, system="Be brief.", tools=[look], hooks=[Retry(1, fallback=model)]) as agent:
            result = await agent.invoke("Look.")
    assert (result.text, len(result.tool_calls), model.provider) == ("Done.", 4, SERVICES[name].provider)


@pytest.mark.loops("asyncio")  # The bodies are the same on both loops, and there are a thousand of them.
@pytest.mark.parametrize("name", SERVICES)
async def test_each_other_takes_over_between_a_call_and_its_result_and_hands_back(name):
    others = [other for other in SERVICES if other != name]
    reasons = no_encrypted_reasoning not in SERVICES[name].rules
    async with models(looking("Mine."), *[looking("Theirs."), "Done."] * len(others)) as (all_models, sent):
        history = [*HELLO, *results_for(await ask(all_models[name], tools=TOOLS))]
        for other in others:
            theirs = await ask(all_models[other], history, tools=TOOLS)
            back = await ask(all_models[name], [*history, *results_for(theirs), Message.user("Well?")], tools=TOOLS)
            taken_over, handed_back = map(json.dumps, sent[-2:])
            assert (taken_over.count("Seen."), "Mine." in taken_over) == (2, False)
            assert (handed_back.count("Seen."), "Mine." in handed_back, "Theirs." in handed_back) == (4, reasons, False)
            assert back.message.text == "Done."


@pytest.mark.parametrize("name", ["Mistral", "a local Gemma", "Perplexity", "OpenAI"])
async def test_another_takes_over_a_turn_that_claude_had_paused(name):
    search = Opaque({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}})
    paused = [*HELLO, Message.assistant("Searching.", search), Message.assistant("Still searching.")]
    async with models("Done.") as (all_models, _):
        assert (await ask(all_models[name], paused)).message.text == "Done."


async def test_geminis_own_signature_goes_back_to_it_and_to_no_other():
    call = {"index": 0, "id": "a", "function": {"name": "look", "arguments": "{}"}}
    call["extra_content"] = {"google": {"thought_signature": "Signed"}}
    async with models(Raw([chunk("stop", tool_calls=[call]), DONE]), "One.", "Two.") as (all_models, sent):
        history = [*HELLO, *results_for(await ask(all_models["Gemini"], tools=TOOLS))]
        for name in "Gemini", "Vertex":
            await ask(all_models[name], history, tools=TOOLS)
    assert ["Signed" in json.dumps(body) for body in sent[1:]] == [True, False]


@pytest.mark.parametrize(("name", "is_deferred"), [("Anthropic", True), ("OpenAI", True), ("Ollama", False)])
async def test_a_tool_that_was_found_leaves_the_cached_start_alone_where_the_server_has_a_way(name, is_deferred):
    async with models(Reply(tool_use("look")), "Done.") as (all_models, sent):
        reply = await ask(all_models[name], tools=TOOLS)
        found = ToolSpec("refund", found_by=reply.message.calls[0].id)
        await ask(all_models[name], [*HELLO, *results_for(reply)], tools=[*TOOLS, found])
    loaded_at_once = [each for each in sent[1]["tools"] if not each.get("defer_loading")]
    assert (loaded_at_once == sent[0]["tools"], '"refund"' in json.dumps(sent[1])) == (is_deferred, True)
