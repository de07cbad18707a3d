"""The other frameworks' agent loops, each with its default settings on a fake model.

Strands takes ten hooks. The others get one hook that calls the ten, which is less work than ten of their own.
"""

from time import perf_counter
from typing import Any

from .workload import Work


async def strands(work: Work) -> float:
    from strands import Agent, tool
    from strands.hooks import BeforeToolCallEvent
    from strands.models import Model

    class Fake(Model):
        def update_config(self, **config: Any) -> None: ...
        def get_config(self) -> Any:
            return {}

        def structured_output(self, *args: Any, **kwargs: Any) -> Any: ...

        async def stream(self, *args: Any, **kwargs: Any) -> Any:
            yield {"messageStart": {"role": "assistant"}}
            if call := work.next_call():
                yield {"contentBlockStart": {"start": {"toolUse": {"name": "lookup", "toolUseId": call}}}}
                yield {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"key": "a"}'}}}}
            else:
                yield {"contentBlockDelta": {"delta": {"text": "Done."}}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "tool_use" if call else "end_turn"}}

    agent = Agent(model=Fake(), tools=[tool(work.lookup)], callback_handler=None)
    for hook in work.hooks:
        agent.hooks.add_callback(BeforeToolCallEvent, hook)
    start = perf_counter()
    await agent.invoke_async("Go.")
    return perf_counter() - start


async def pydantic_ai(work: Work) -> float:
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UsageLimits
    from pydantic_ai.capabilities import Hooks
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    async def respond(messages: Any, info: Any) -> Any:
        call = work.next_call()
        part = ToolCallPart("lookup", {"key": "a"}, call) if call else TextPart("Done.")
        # Without a usage, the fake model would estimate one from the whole history.
        return ModelResponse(parts=[part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    async def before(context: Any, *, call: Any, tool_def: Any, args: Any) -> Any:
        work.tell_hooks(call)
        return args

    agent = Agent(FunctionModel(respond), tools=[work.lookup], capabilities=[Hooks(before_tool_execute=before)])
    start = perf_counter()
    await agent.run("Go.", usage_limits=UsageLimits(request_limit=None))
    return perf_counter() - start


async def openai_agents(work: Work) -> float:
    from agents import Agent, Model, ModelResponse, RunConfig, RunHooks, Runner, Usage, function_tool
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

    class Fake(Model):
        def stream_response(self, *args: Any, **kwargs: Any) -> Any: ...

        async def get_response(self, *args: Any, **kwargs: Any) -> Any:
            if call := work.next_call():
                item = ResponseFunctionToolCall(
                    type="function_call", call_id=call, name="lookup", arguments='{"key": "a"}'
                )
            else:
                text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
                item = ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[text]
                )
            return ModelResponse(output=[item], usage=Usage(), response_id=None)

    class Before(RunHooks):
        async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
            work.tell_hooks(tool)

    agent = Agent(name="agent", model=Fake(), tools=[function_tool(work.lookup)])
    start = perf_counter()
    await Runner.run(
        agent, "Go.", max_turns=work.turns + 1, hooks=Before(), run_config=RunConfig(tracing_disabled=True)
    )
    return perf_counter() - start


async def langchain(work: Work) -> float:
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Fake(BaseChatModel):
        @property
        def _llm_type(self) -> str:
            return "fake"

        def bind_tools(self, *args: Any, **kwargs: Any) -> Any:
            return self

        def _generate(self, *args: Any, **kwargs: Any) -> Any:
            call = work.next_call()
            calls = [{"name": "lookup", "args": {"key": "a"}, "id": call}] if call else []
            return ChatResult(
                generations=[ChatGeneration(message=AIMessage("" if call else "Done.", tool_calls=calls))]
            )

        async def _agenerate(self, *args: Any, **kwargs: Any) -> Any:
            return self._generate()

    @wrap_tool_call
    async def before(request: Any, handler: Any) -> Any:
        work.tell_hooks(request)
        return await handler(request)

    agent = create_agent(Fake(), [work.lookup], middleware=[before])
    start = perf_counter()
    await agent.ainvoke({"messages": [("user", "Go.")]}, {"recursion_limit": 3 * work.turns + 10})
    return perf_counter() - start
