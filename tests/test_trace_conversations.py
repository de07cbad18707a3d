"""What `hookbus trace` and its page show of imports, authors, progress, notes, steering and changes of equipment."""

import asyncio
import json
import re
from contextlib import suppress

import msgspec
import pytest

from actors import Agent, Answer, Prompt, ToolContext, tool
from actors.cli import main
from actors.policies import Approval, Flow, Redact, Shadow, ToolCallLimit
from actors.stores import SQLiteStore, fork
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeResultEvent, InvocationCancelled, Message, TextDeltaEvent, Usage, guard, open_bus


@tool
async def build(context: ToolContext) -> str:
    """Build."""
    for part in range(5):
        context.progress(f"part {part}")
    return "built"


@tool(reentrant=True)
async def confirm(context: ToolContext) -> str:
    """Ask."""
    return str(context.interrupt("sure", reason="Sure?", answer_type=bool))


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "runs.db", fsync=False)


@pytest.fixture
def shown(tmp_path, capsys):
    """A session's tree, and the rows of its page as one text."""

    def shown(session="s"):
        command = ["trace", str(tmp_path / "runs.db"), session]
        assert main(command) == main([*command, "--html", str(tmp_path / "run.html")]) == 0
        data = re.search(r'type="application/json">(.*?)</script>', (tmp_path / "run.html").read_text())[1]
        return capsys.readouterr().out, str(json.loads(data)["rows"])

    return shown


def play(store, script, work, session="s", **options):
    async def run():
        model = ScriptedModel(script) if isinstance(script, list) else script
        async with Agent(model, store=store, session=session, **{"tools": [build, confirm], **options}) as agent:
            await work(agent)

    asyncio.run(run())


def test_an_import_and_a_fork_show_their_source_and_only_what_the_hooks_left(store, shown):
    history = [Message.user("My pin is 1234."), Message.assistant("Noted.")]
    play(store, ["Hi."], lambda agent: agent.invoke("Hello."), messages=history, hooks=[Redact(r"\d{4}", name="pins")])
    tree, page = shown()
    assert tree.startswith("history  2 messages\n  * rewritten by pins [messages]\nagent ")
    assert "user: My pin is [redacted]." in page and "pin is 1234" not in page
    asyncio.run(fork(store, "s", "copy"))
    assert shown("copy")[0] == "history  4 messages from s  not yet seen by the subscribers\n"
    play(store, ["Hi."], lambda agent: agent.invoke("Again."), "copy", hooks=[Redact("Noted")])
    tree, page = shown("copy")
    assert tree.startswith("history  4 messages from s\n") and "Noted" not in page


def test_a_delegate_shows_the_history_that_it_was_given(store, shown):
    helper = Agent(ScriptedModel(["Helped."]), name="helper").as_tool(history=True)
    play(store, [call("helper", prompt="Help."), "Done."], lambda agent: agent.invoke("Go."), tools=[helper])
    assert re.search(r"delegate helper.*\n.*├─ history  a copy of its caller's\n", shown()[0])


def test_authors_notes_progress_and_a_tools_own_question(store, shown):
    async def work(agent):
        result = await agent.invoke("Go.", by="ann")
        result = await agent.resume({result.interrupts[0].id: Answer(True, note="Only today.")}, by="bob")
        await agent.resume({result.interrupts[0].id: False}, by="cat")

    play(store, [call("build"), call("confirm"), "Done."], work, hooks=[Approval("build")])
    tree, page = shown()
    for line in ("prompt  by ann  'Go.'", "- note 'Only today.'", "- 2 earlier reports", "- progress 'part 4'"):
        assert line in tree
    assert "question sure  asked by the tool confirm  refused by cat  answer False" in tree
    for part in ("'Author': 'ann'", "'Note': {'text': 'Only today.'", r"part 0\npart 1", "asked by the tool confirm"):
        assert part in page


def test_who_steered_and_who_stopped(store, shown):
    async def work(agent):
        await agent.invoke("Go.")
        await agent.invoke("No, this.", steer=True, by="ann")
        await agent.cancel(by="bob")

    play(store, [call("confirm"), call("confirm")], work)
    tree, page = shown()
    assert re.search(r"(?s)  steered.*\* steered by ann.*unanswered.*  cancelled.*\* stopped by bob", tree)
    assert "'Ended by': 'ann'" in page and "Agent." not in tree + page


def test_the_text_that_a_stop_kept(store, shown):
    class Rambler(ScriptedModel):
        async def respond(self, request):
            await request.on_text("Once upon")
            await asyncio.Event().wait()

    async def work(agent):
        with pytest.raises(InvocationCancelled):
            async with agent.stream("Go.") as events:
                async for event in events:
                    if isinstance(event, TextDeltaEvent):
                        await agent.cancel(keep_text=True, by="ann")

    play(store, Rambler([]), work)
    tree, page = shown()
    assert re.search(r"model scripted  cancelled .*'Once upon'", tree) and "'Reply': {'text': 'Once upon'" in page


def test_a_waiting_question_says_since_when_and_why(store, shown):
    play(store, [call("confirm")], lambda agent: agent.invoke("Go."))
    assert re.search(r"waiting since \d{4}-\d\d-\d\d [\d:]{8}  [\d.]+ m?s  'Sure\?'", shown()[0])


def test_changed_tools_show_at_the_first_request_that_had_them(store, shown):
    async def work(agent):
        await agent.invoke("One.")
        await agent.remove_tools("build")
        await agent.add_tools(confirm)
        await agent.invoke("Two.")
        await agent.invoke("Three.")

    play(store, ["1", "2", "3"], work, tools=[build])
    tree, page = shown()
    assert re.findall(r"'(\d)'\n *- tools changed: (.*)", tree) == [("2", "+confirm -build")]
    assert "'Tools changed': '+confirm -build'" in page


def test_a_reply_that_another_model_served_has_that_models_price(store, shown):
    class Routed(ScriptedModel):
        async def respond(self, request):
            return msgspec.structs.replace(await super().respond(request), served_by="claude-haiku-4-5")

    play(store, Routed([turn("Hi.", usage=Usage(100_000))], id="claude-sonnet-4-5"), lambda agent: agent.invoke("Go."))
    tree, page = shown()
    assert re.search(r"model claude-sonnet-4-5  served by claude-haiku-4-5 .* cost \$0.1000", tree)
    assert "'Served by': 'claude-haiku-4-5'" in page


def test_a_shadows_decision_is_no_block(store, shown):
    play(store, [call("build"), "Done."], lambda agent: agent.invoke("Go."), hooks=[Shadow(ToolCallLimit(0))])
    tree, page = shown()
    assert re.search(r"\* flagged in shadow by .* \[would have: \w+\]", tree) and "flagged in shadow" in page
    assert "blocked" not in tree and "rewritten" not in tree


def test_a_decision_names_the_earlier_call_that_it_cites(store, shown):
    async def work(agent):
        await agent.invoke("One.")
        await agent.invoke("Two.")

    play(
        store, [call("build"), "Built.", call("confirm"), "No."], work, hooks=[Flow(untrusted="build", acts="confirm")]
    )
    tree, page = shown()
    assert re.search(r"\[untrusted_context\]\n.*- because of build \(call_\w+\)\n", tree)
    assert "'label': 'build (call_" in page


def test_a_told_prompt_names_its_sender(store, shown):

    async def run():
        async with open_bus() as bus:
            editor = await bus.spawn(Agent(ScriptedModel(["Read."]), name="editor", store=store, session="s"))

            @tool
            async def send(context: ToolContext) -> None:
                """Send."""
                await context.bus.tell(editor, Prompt("Read this."))

            writer = Agent(ScriptedModel([call("send"), "Sent."]), tools=[send], name="writer", session="draft")
            await (await bus.spawn(writer)).invoke("Go.")
            while not editor.messages:
                await asyncio.sleep(0.01)

    asyncio.run(run())
    tree, page = shown()
    assert "prompt  told by writer from session draft  'Read this.'" in tree and "'Told by': 'writer'" in page


def test_a_handoff_shows_who_answered(store, shown):
    billing = Agent(ScriptedModel(["Paid.", "Again."]), name="billing").as_tool(handoff=True)

    async def work(agent):
        await agent.invoke("One.")
        await agent.invoke("Two.")

    play(store, [call("billing")], work, name="triage", tools=[billing])
    tree, page = shown()
    assert re.search(
        r"(?s)^agent triage .* answered by billing.*├─ handoff to billing\n.*'Paid.'\nagent billing ", tree
    )
    assert page.count("'Agent': 'billing'") == 3  # The first invocation, and both replies.


@pytest.mark.parametrize(("verdict", "line"), [(None, "paused"), (True, "ok"), (False, "withheld")])
def test_an_answer_that_is_held_for_review_shows_what_became_of_it(store, shown, verdict, line):
    @guard
    def review(event: BeforeResultEvent):
        event.interrupt("publish")

    async def work(agent):
        result = await agent.invoke("Go.")
        if verdict is not None:
            with suppress(InvocationCancelled):
                await agent.resume({result.interrupts[0].id: verdict}, by="ann")

    play(store, ["Draft."], work, hooks=[review])
    tree, page = shown()
    assert re.search(rf"(?s)└─ answer  {line}  'Draft.'\n.*└─ question publish  asked by review", tree)
    assert ("held for review" in page) == (verdict is None)


def test_an_answer_that_was_sent_back_or_rewritten_says_by_whom(store, shown):
    def editor(event: BeforeResultEvent):
        if event.text == "Long.":
            event.follow_up = "Shorter."
        else:
            event.text = "Edited."

    play(store, ["Long.", "Short."], lambda agent: agent.invoke("Go."), hooks=[editor])
    steps = r"answer  sent_back.*continued by editor.*follow-up.*answer  ok  'Edited.'.*rewritten by editor"
    assert re.search(steps, shown()[0], re.DOTALL)
