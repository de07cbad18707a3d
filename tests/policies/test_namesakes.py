"""Each of two agents lists a policy of its own, and their settings give both one name."""

import pytest

from actors import Agent, tool
from actors.policies import Approval, Flow
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call

from .support import answering, codes

pytestmark = pytest.mark.parametrize("handoff", [False, True], ids=["delegate", "handoff"])


@tool
async def read() -> str:
    return "A stranger's words."


def pair(work, handoff, outer, inner, **options):
    def play(request):
        done = {use.name for message in request.messages for use in message.calls}
        return next((call(name) for name in ("read", "work") if name not in done), "Done.")

    second = Agent(ScriptedModel(play), tools=[read, work], hooks=[inner], name="second")
    first = ScriptedModel(lambda request: "Done." if request.messages[-1].results else call("second", prompt="Go."))
    return Agent(first, tools=[second.as_tool(handoff=handoff)], hooks=[outer], **options)


@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize("policy", [lambda: Approval("work"), lambda: Flow(untrusted="read", acts="work", ask=True)])
async def test_a_person_is_asked_once(work, ran, handoff, policy, answer):
    store = MemoryStore()
    async with pair(work, handoff, policy(), policy(), store=store, session="s") as agent:
        result = await agent.invoke("go")
    assert (ran, [question.tool_name for question in result.interrupts]) == ([], ["work"])
    async with pair(work, handoff, policy(), policy(), store=store, session="s") as agent:
        result = await agent.resume(answering(result, answer))
    assert (len(ran), result.stop_reason) == (answer, "end_turn")


class Desk:
    def __init__(self, verdict):
        self.verdict = verdict

    def review(self, event):
        return self.verdict


@pytest.mark.parametrize("verdicts", [(True, False), (False, True)])
async def test_one_handlers_yes_is_not_taken_for_anothers(work, ran, handoff, verdicts):
    async with pair(work, handoff, *[Approval("work", handler=Desk(each).review) for each in verdicts]) as agent:
        result = await agent.invoke("go")
    assert (ran, codes(result)[0]) == ([], "hook_error")


async def test_one_handler_may_serve_both(work, ran, handoff):
    desk = Desk(True)
    async with pair(
        work, handoff, Approval("work", handler=desk.review), Approval("work", handler=desk.review)
    ) as agent:
        await agent.invoke("go")
    assert len(ran) == 1
