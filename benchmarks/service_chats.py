"""The chat request in each framework: a prompt on an earlier conversation, a tool call, and a streamed reply.

Each contender is a service that has started: it yields a function of a session's id, which streams the reply's text.
Only hookbus has a store and policies. The others keep their conversations in `memory`, and build once what their
manuals let them build once.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from pathlib import Path
from typing import Any, TypeAlias

import actors
from actors.journal import Store
from actors.policies import Budget, Redact, ToolCallLimit
from actors.stores import SQLiteStore
from hookbus import TextDeltaEvent

from .harness import require
from .service_api import MODEL, REPLY

_SYSTEM = "You answer questions about orders."
_PROMPT = "Where is my order A-17?"

Chat: TypeAlias = Callable[[str], AsyncIterator[str]]
Service: TypeAlias = Callable[["Shop"], AbstractAsyncContextManager[Chat]]


class Shop:
    """What a service is given: the model's URL, a tool that counts its calls, and a place for conversations.

    With `aiohttp`, a peer's SDK uses that client, as hookbus does by default.
    """

    def __init__(self, url: str, *, aiohttp: bool = False) -> None:
        self.url = url
        self._aiohttp = aiohttp
        self.memory: dict[str, list[Any]] = {}
        self._lookups = self._requests = 0

        async def lookup(key: str) -> str:
            """Look an order up."""
            self._lookups += 1
            return f"{key} was shipped on Monday."

        self.lookup = lookup

    def anthropic(self) -> Any:
        import anthropic

        return anthropic.AsyncClient(base_url=self.url, api_key="dummy", http_client=self.http_client(anthropic))

    def openai(self) -> Any:
        import openai

        return openai.AsyncClient(base_url=f"{self.url}/v1", api_key="dummy", http_client=self.http_client(openai))

    def http_client(self, sdk: Any) -> Any:
        return sdk.DefaultAioHttpClient() if self._aiohttp else sdk.DefaultAsyncHttpxClient()

    async def request(self, chat: Chat, session: str) -> None:
        require("The reply", "".join([text async for text in chat(session)]), REPLY)
        self._requests += 1

    def check(self) -> None:
        require("Tool calls", self._lookups, self._requests)


def our_chat(shop: Shop, model: actors.Model, hooks: list[Any], store: Store) -> Chat:
    tools = [actors.tool(shop.lookup)]

    async def chat(session: str) -> AsyncIterator[str]:
        agent = actors.Agent(model, system=_SYSTEM, tools=tools, hooks=hooks, store=store, session=session)
        async with agent, agent.stream(_PROMPT) as events:
            async for event in events:
                if isinstance(event, TextDeltaEvent):
                    yield event.text

    return chat


@asynccontextmanager
async def _ours(shop: Shop, model: actors.Model, hooks: list[Any], fsync: bool = False) -> AsyncIterator[Chat]:
    with tempfile.TemporaryDirectory() as folder, closing(SQLiteStore(Path(folder, "chat.db"), fsync=fsync)) as store:
        yield our_chat(shop, model, hooks, store)


def policies() -> list[Any]:
    return [ToolCallLimit(10), Budget(tokens=100_000), Redact(*Redact.KEYS, *Redact.PERSONAL)]


def ours(shop: Shop) -> AbstractAsyncContextManager[Chat]:
    return _ours(shop, actors.Claude(MODEL, base_url=shop.url, api_key="dummy"), policies())


def ours_with_fsync(shop: Shop) -> AbstractAsyncContextManager[Chat]:
    """The store's default. Under load, its flushes decide how many requests get through."""
    return _ours(shop, actors.Claude(MODEL, base_url=shop.url, api_key="dummy"), policies(), fsync=True)


def ours_on_openai(shop: Shop) -> AbstractAsyncContextManager[Chat]:
    return _ours(shop, actors.OpenAI(MODEL, base_url=f"{shop.url}/v1", api_key="dummy"), policies())


def ours_unguarded(shop: Shop) -> AbstractAsyncContextManager[Chat]:
    return _ours(shop, actors.Claude(MODEL, base_url=shop.url, api_key="dummy"), [])


@asynccontextmanager
async def floor(shop: Shop) -> AsyncIterator[Chat]:
    """The same two HTTP calls, through the client that the SDKs use, with each event parsed. No SDK and no agent."""
    import anthropic

    schema = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    tools = [{"name": "lookup", "description": shop.lookup.__doc__, "input_schema": schema}]

    async def events(messages: list[Any]) -> AsyncIterator[Any]:
        body = {"model": MODEL, "max_tokens": 1024, "stream": True, "system": _SYSTEM, "tools": tools}
        async with client.stream("POST", f"{shop.url}/v1/messages", json={**body, "messages": messages}) as response:
            async for line in response.aiter_lines():
                if line.startswith("data:"):
                    yield json.loads(line[5:])

    async def chat(session: str) -> AsyncIterator[str]:
        messages = shop.memory.setdefault(session, [])
        messages.append({"role": "user", "content": _PROMPT})
        _, start, delta, *_ = [event async for event in events(messages)]
        call = {**start["content_block"], "input": json.loads(delta["delta"]["partial_json"])}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": await shop.lookup(**call["input"])}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        pieces = []
        async for event in events(messages):
            if event["type"] == "content_block_delta":
                pieces.append(event["delta"]["text"])
                yield pieces[-1]
        messages.append({"role": "assistant", "content": "".join(pieces)})

    async with shop.http_client(anthropic) as client:
        yield chat


@asynccontextmanager
async def _pydantic_ai(shop: Shop, model: Any) -> AsyncIterator[Chat]:
    from pydantic_ai import Agent

    async def chat(session: str) -> AsyncIterator[str]:
        async with agent.run_stream(_PROMPT, message_history=shop.memory.get(session)) as run:
            async for text in run.stream_text(delta=True, debounce_by=None):  # By default it waits 100 ms for more.
                yield text
        shop.memory[session] = run.all_messages()

    async with model.client, Agent(model, instructions=_SYSTEM, tools=[shop.lookup]) as agent:
        yield chat


def pydantic_ai(shop: Shop) -> AbstractAsyncContextManager[Chat]:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    return _pydantic_ai(shop, AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=shop.anthropic())))


def pydantic_ai_on_openai(shop: Shop) -> AbstractAsyncContextManager[Chat]:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return _pydantic_ai(shop, OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=shop.openai())))


@asynccontextmanager
async def strands(shop: Shop) -> AsyncIterator[Chat]:
    from strands import Agent, tool
    from strands.models.anthropic import AnthropicModel

    async def chat(session: str) -> AsyncIterator[str]:
        earlier = shop.memory.get(session)  # Its agent holds the conversation, so each request needs its own.
        agent = Agent(model=model, system_prompt=_SYSTEM, tools=tools, messages=earlier, callback_handler=None)
        async for event in agent.stream_async(_PROMPT):
            if "data" in event:
                yield event["data"]
        shop.memory[session] = agent.messages

    async with shop.anthropic() as client:
        model, tools = AnthropicModel(client=client, model_id=MODEL, max_tokens=1024), [tool(shop.lookup)]
        yield chat


@asynccontextmanager
async def openai_agents(shop: Shop) -> AsyncIterator[Chat]:
    """It has no Anthropic model of its own, so it speaks Chat Completions in every case."""
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool

    async def chat(session: str) -> AsyncIterator[str]:
        items = [*shop.memory.get(session, ()), {"role": "user", "content": _PROMPT}]
        run = Runner.run_streamed(agent, items, run_config=RunConfig(tracing_disabled=True))
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta
        shop.memory[session] = run.to_input_list()

    async with shop.openai() as client:
        model = OpenAIChatCompletionsModel(MODEL, client)
        agent = Agent(name="agent", model=model, instructions=_SYSTEM, tools=[function_tool(shop.lookup)])
        yield chat
