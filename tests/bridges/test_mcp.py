import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest

from actors import Agent, BlockingAgent, tool
from actors.bridges.mcp import MCPTools
from actors.testing import ScriptedModel, call
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, Document, Image, guard, hook

SERVER = Path(__file__).with_name("mcp_server.py")

pytestmark = pytest.mark.filterwarnings("ignore:The tool 'broken'")


def over_stdio(*arguments, **options):
    return MCPTools(sys.executable, [SERVER, *arguments], **options)


@contextmanager
def http_server(port=0, *arguments):
    with subprocess.Popen([sys.executable, SERVER, "http", str(port), *arguments], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with http_server() as port:
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="module", params=["stdio", "http"])
def server(request, url):
    """Kept connected by one agent, so that the tests' own agents share its process."""
    tools = over_stdio() if request.param == "stdio" else MCPTools(url=url)
    with BlockingAgent(ScriptedModel([]), tools=[tools]):
        yield tools


def play(server, *calls, hooks=()):
    with BlockingAgent(ScriptedModel([calls, "Done."]), tools=[server], hooks=hooks) as agent:
        return agent.invoke("Go.").tool_calls


async def about(agent):
    result = await agent.call_tool("about")
    assert not result.is_error, result.text
    return json.loads(result.text)


def test_every_page_is_listed_under_names_that_the_api_takes(server):
    names = [tool.name for tool in server]
    assert len(set(names)) == 13
    assert {"order", "a_b", "files_read"} <= set(names)
    odd = names[-4:]
    assert [made.result.text for made in play(server, *map(call, odd))] == ["a.b", "a_b", "files/read", "x" * 200]


def test_guards_judge_the_defaults_that_the_server_gets(server):
    judged = []
    note = guard(lambda event: judged.append(event.input), on=BeforeToolCallEvent)
    (made,) = play(server, call("order", item="tea", to=[{}, None]), hooks=[note])
    assert judged == [json.loads(made.result.text)] == [{"item": "tea", "count": 1, "to": [{"country": "NO"}, None]}]


def test_input_that_breaks_the_schema_never_reaches_the_server(server):
    made = play(server, call("order"), call("order", item="tea", count=0), call("order", item=["x" * 9999]))
    assert [one.status for one in made] == ["invalid"] * 3
    assert "'item' is a required property" in made[0].result.text
    assert "minimum of 1 - at `$.count`" in made[1].result.text
    assert "is not of type 'string'" in made[2].result.text
    assert len(made[2].result.text) < 1000


def test_a_rewrite_is_validated_and_a_guard_can_refuse(server):
    @hook
    def rewrite(event: BeforeToolCallEvent):
        event.input = {**event.input, "count": {"tea": 2, "rum": 3, "air": -1}[event.input["item"]]}

    @guard(tools="order")
    def no_rum(event: BeforeToolCallEvent):
        event.cancel = event.input["item"] == "rum"

    made = play(server, *[call("order", item=item) for item in ("tea", "rum", "air")], hooks=[rewrite, no_rum])
    assert [one.status for one in made] == ["ok", "cancelled", "cancelled"]
    assert json.loads(made[0].result.text)["count"] == 2


def test_a_reference_outside_the_schema_is_not_fetched(server):
    (made,) = play(server, call("remote", n=1))
    assert made.status == "invalid"
    assert "refers to 'urn:example:elsewhere'" in made.result.text


def test_each_kind_of_content_arrives_or_is_named(server):
    media, data = play(server, call("media"), call("data"))
    assert media.result.content[:2] == (Image(b"\x89PNG", "image/png"), Document(b"\x89PNG"))
    assert media.result.text.splitlines() == [
        "[Left out: 4 bytes of image/tiff, which the model cannot read.]",
        "[Left out: image/png that is not valid base64.]",
        "[Left out: 4 bytes of audio/wav, which the model cannot read.]",
        "file:///b:",
        "notes",
        "[c](file:///c)",
    ]
    assert data.result.text == '{"rows":2}'


def test_the_model_reads_both_kinds_of_error(server):
    made = play(server, call("fail"), call("refuse"))
    assert [(m.status, m.result.text) for m in made] == [("error", "Out of stock."), ("error", "MCPError: Not today.")]


def test_a_tool_with_a_broken_schema_is_left_out_with_a_warning(url):
    with pytest.warns(UserWarning, match=r"'broken' of '127.0.0.1' is left out.*\$.properties.n.type"):
        assert play(MCPTools(url=url), call("broken"))[0].status == "invalid"


async def test_a_clash_of_names_is_refused_and_a_prefix_settles_it(url):
    @tool
    def order() -> str:
        """Order here."""
        return "local"

    with pytest.raises(ValueError, match="Two tools are named 'order'"):
        await Agent(ScriptedModel([]), tools=[order, MCPTools(url=url)]).__aenter__()
    shop = MCPTools(url=url, prefix="shop_", only=["order", "a.*"], parallel="order", idempotent="a.b")
    async with Agent(ScriptedModel([]), tools=[order, shop]) as agent:
        assert (await agent.call_tool("order")).text == "local"
        assert "tea" in (await agent.call_tool("shop_order", {"item": "tea"})).text
    assert [(tool.parallel, tool.idempotent) for tool in shop] == [(True, False), (False, True)]


async def test_a_choice_that_matches_no_tool_is_refused(url):
    with pytest.raises(ValueError, match="'ordr' matches no tool of '127.0.0.1', which has: order"):
        await Agent(ScriptedModel([]), tools=[MCPTools(url=url, only="ordr")]).__aenter__()


async def test_a_call_that_times_out_is_unknown_and_the_next_one_works(url):
    model = ScriptedModel([call("hang"), "Done."])
    async with Agent(model, tools=[server := MCPTools(url=url, headers={"Authorization": "Bearer t"})]) as agent:
        next(tool for tool in server if tool.name == "hang").timeout = 0.05
        assert (await agent.invoke("Go.")).tool_calls[0].status == "unknown"
        assert (await about(agent))["token"] == "Bearer t"


async def test_a_process_gets_only_the_environment_given_and_ends_with_its_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_SECRET", "x")
    async with Agent(ScriptedModel([]), tools=[over_stdio(env={"GIVEN": "1"}, cwd=tmp_path)]) as agent:
        facts = await about(agent)
    assert (facts["env"]["GIVEN"], facts["env"].get("OUR_SECRET"), facts["cwd"]) == ("1", None, str(tmp_path))
    with pytest.raises(ProcessLookupError):
        os.kill(facts["pid"], 0)


async def test_a_process_that_dies_loses_only_the_call_in_flight(tmp_path):
    @hook(tools="die")
    def retry(event: AfterToolCallEvent):
        event.retry = True

    model = ScriptedModel([call("die", log=str(tmp_path / "log")), "Done."])
    async with Agent(model, tools=[over_stdio()], hooks=[retry]) as agent:
        (made,) = (await agent.invoke("Go.")).tool_calls
        assert (made.status, (tmp_path / "log").read_text()) == ("unknown", "ran\n")
        assert "went away during this call" in made.result.text

        os.kill(second := (await about(agent))["pid"], signal.SIGKILL)
        with pytest.raises(ProcessLookupError), anyio.fail_after(30):  # Until it has been missed, and reaped.
            while True:
                os.kill(second, 0)
                await anyio.sleep(0.01)
        await anyio.wait_all_tasks_blocked()  # On asyncio a thread reaps it, perhaps before the loop reads its end.
        assert (await about(agent))["pid"] != second


@pytest.mark.parametrize("protocol", ["modern", "legacy"])
async def test_an_http_server_may_die_and_come_back(tmp_path, protocol):
    model = ScriptedModel([[call("die", log=str(tmp_path / "log")), call("about")], "Done."])
    with http_server(0, protocol) as port:
        async with Agent(model, tools=[MCPTools(url=f"http://127.0.0.1:{port}/mcp?key=SECRET")]) as agent:
            first = (await about(agent))["pid"]
            lost, _ = (await agent.invoke("Go.")).tool_calls
            assert lost.status == "unknown"
            os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
            refused = await agent.call_tool("about")
            assert (
                refused.text == "ConnectionError: The MCP server '127.0.0.1' cannot be reached. The call did not run."
            )
            with http_server(port, protocol):
                assert (await about(agent))["pid"] != first


@pytest.mark.parametrize(("code", "status"), [("502", "unknown"), ("504", "unknown"), ("429", "error")])
def test_a_call_that_a_gateway_lost_is_unknown(url, code, status):
    server = MCPTools(url=url, headers={"X-Gateway": code})
    assert [made.status for made in play(server, call("order", item="tea"), call("about"))] == [status, "ok"]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda url: MCPTools(SERVER.with_name("absent")), "'absent' .FileNotFoundError"),
        (lambda url: MCPTools(sys.executable, ["-c", ""]), "Connection closed"),
        (lambda url: MCPTools(sys.executable, ["-c", "open(0).read()"], start_timeout=0.1), "start_timeout=0.1"),
        (lambda url: over_stdio("circle"), "goes round in a circle"),
        (lambda url: MCPTools(url=f"{url}/absent"), "Not Found"),
        (lambda url: MCPTools(url=url, headers={"Authorization": "Bearer expired"}), "HTTP 401"),
    ],
)
async def test_a_server_that_does_not_start_is_named_with_the_cause(build, cause, url):
    with pytest.raises(ConnectionError, match=f"Could not connect to the MCP server.*{cause}"):
        await Agent(ScriptedModel([]), tools=[build(url)]).__aenter__()


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: MCPTools(), "either a command"),
        (lambda: MCPTools("python", url="http://127.0.0.1/"), "either a command"),
        (lambda: MCPTools("http://127.0.0.1/mcp"), "url="),
        (lambda: MCPTools("python", "server.py"), r"\['server.py'\]"),
        (lambda: MCPTools(url="127.0.0.1/mcp"), "https://"),
        (lambda: MCPTools("python", prefix="a.b"), "prefix takes"),
        (lambda: MCPTools("python", parallel=True), "For all, write"),
        (lambda: MCPTools("python", timeout=0), "above 0"),
        (lambda: [*MCPTools("python")], r"tools=\[server\]"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(mistake, fix):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=fix):
        mistake()


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['mcp'] = None; import actors.bridges.mcp"
    assert "pip install '.[mcp]'" in subprocess.run([sys.executable, "-c", program], stderr=-1, text=True).stderr


def test_the_example_runs_one_call_and_refuses_two():
    example = Path(__file__).parents[2] / "docs/examples/bridge_mcp.py"
    assert subprocess.check_output([sys.executable, example], text=True).splitlines() == [
        "ok: refunded 500 on A1",
        "cancelled: The limit is $100.",
        "invalid: Invalid input for shop_refund: 'order' is a required property - at `$`",
    ]


LEFT_RUNNING = """
import asyncio, sys
from actors import Agent
from actors.bridges.mcp import MCPTools
from actors.testing import ScriptedModel

async def serve(started):
    async with Agent(ScriptedModel([]), tools=[MCPTools(sys.executable, sys.argv[1:])]):
        started.set()
        await asyncio.Event().wait()

async def main():
    task = asyncio.create_task(serve(started := asyncio.Event()))
    await started.wait()

asyncio.run(main())
"""


def test_a_program_that_ends_with_its_server_running_reports_no_failure():
    ended = subprocess.run([sys.executable, "-c", LEFT_RUNNING, SERVER], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, "failed" in ended.stderr, "Traceback" in ended.stderr) == (0, False, False)
