"""Servers that stray from MCP, lose a reply, or change their tools. This one writes its JSON by hand, as many do."""

import functools
import inspect
import json

import anyio
import pytest
from mcp.server.mcpserver import MCPServer
from mcp.server.subscriptions import InMemorySubscriptionBus, ToolsListChanged
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from actors import Agent
from actors.bridges.mcp import MCPTools
from actors.policies import Retry
from actors.testing import ScriptedModel, call
from hookbus import ToolProgressEvent, maybe
from tests.bridges.servers import under_uvicorn
from tests.support import Log

OK = {"content": [{"type": "text", "text": "ok"}]}


def listed(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


class Server:
    """`pages` maps a cursor to a result. `reply` is a call's result, a whole response, or a function that gives one."""

    def reset(self):
        self.pages, self.reply, self.calls, self.before = {None: {"tools": [listed("act")]}}, OK, [], []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            response = self.respond(await request.json()) if request.method == "POST" else Response(status_code=405)
            await response(scope, receive, send)

    def respond(self, message):
        method, parameters = message["method"], message.get("params") or {}
        if "id" not in message:
            return Response(status_code=202)
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        if method == "initialize":
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "odd", "version": "1"}}
            return JSONResponse({**reply, "result": {**about, "capabilities": {"tools": {"listChanged": True}}}})
        if method == "tools/list" and parameters.get("cursor") in self.pages:
            return JSONResponse({**reply, "result": self.pages[parameters.get("cursor")]})
        if method != "tools/call":
            return JSONResponse({**reply, "error": {"code": -32601, "message": "No such thing."}})
        self.calls.append((parameters["name"], parameters["arguments"]))
        result = self.reply(parameters) if inspect.isfunction(self.reply) else self.reply
        if isinstance(result, Response):
            return result
        events = [*({"jsonrpc": "2.0", **each} for each in self.before), {**reply, "result": result}]
        return Response("".join(f"data: {json.dumps(each)}\n\n" for each in events), media_type="text/event-stream")


@pytest.fixture(scope="module")
def running():
    with under_uvicorn(server := Server()) as server.url:
        yield server


@pytest.fixture
def server(running):
    running.reset()
    return running


async def play(url, *steps, hooks=(), **options):
    """How the calls ended, and the tools of each request."""
    model = ScriptedModel([*steps, "Done."])
    async with Agent(model, tools=[MCPTools(url=url, **options)], hooks=[Retry(delay=0), hooks]) as agent:
        calls = (await agent.invoke("Go.")).tool_calls
    return calls, [[spec.name for spec in request.tools] for request in model.requests]


@pytest.mark.parametrize(
    "response",
    [
        Response("<h1>Oops</h1>", 500, media_type="text/html"),
        JSONResponse({"message": "upstream reset"}, 503),
        Response("<h1>Log in</h1>", 200, media_type="text/html"),
        Response('{"jsonrpc": "2.0", "resu', 200, media_type="application/json"),
        Response(status_code=202),
        {"content": "not a list"},
    ],
)
async def test_a_call_with_no_readable_reply_is_unknown_and_not_repeated(server, response):
    server.reply = response
    (made,), _ = await play(server.url, call("act"))
    assert (made.status, len(server.calls)) == ("unknown", 1)


async def test_the_servers_own_error_is_an_error_whatever_its_http_status(server):
    server.reply = JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "No."}}, 500)
    (made,), _ = await play(server.url, call("act"))
    assert (made.status, made.result.text) == ("error", "MCPError: No.")


def texts(*each):
    return [{"type": "text", "text": text} for text in each]


@pytest.mark.parametrize(
    ("result", "lines"),
    [
        ({"content": texts("One."), "structuredContent": {"id": 7}}, ["One.", '{"id":7}']),
        ({"content": texts('{"id": 7}'), "structuredContent": {"id": 7}}, ['{"id": 7}']),
        ({"content": texts("7"), "structuredContent": {"result": "7"}}, ["7"]),
        ({"content": texts("1", "2"), "structuredContent": {"result": [1, 2]}}, ["1", "2"]),
        ({"structuredContent": {"id": 7}}, ['{"id":7}']),
        (
            {"content": [{"type": "video"}, *texts("a")]},
            ["[Left out: a part of the result that MCP does not define.]", "a"],
        ),
        (
            {
                "content": [
                    {"type": "resource", "resource": {"uri": "a:b", "blob": "YSxi", "mimeType": "Text/CSV; x=1"}}
                ]
            },
            ["a,b"],
        ),
    ],
)
async def test_a_result_is_read_whole_and_once_whatever_its_output_schema_says(server, result, lines):
    server.pages[None]["tools"] = [listed("act", outputSchema={"type": "object", "required": ["other"]})]
    server.reply = result
    (made,), _ = await play(server.url, call("act"))
    assert (made.status, made.result.text.splitlines(), len(server.calls)) == ("ok", lines, 1)


async def test_a_malformed_tool_is_mended_or_left_out_alone(server):
    server.pages[None]["tools"] += [
        {"name": "bare"},
        listed("nulls", inputSchema={"properties": None, "required": None}, annotations=7, outputSchema=[]),
        listed("text", inputSchema={"type": "string"}),
        listed("wrong", inputSchema={"properties": {"a": "string"}}),
        {"description": "Nameless."},
    ]
    with pytest.warns(UserWarning, match="is left out") as warned:
        _, offered = await play(server.url)
    assert (offered, len(warned)) == ([["act", "bare", "nulls"]], 3)


@pytest.mark.parametrize(
    ("second", "names"),
    [
        ({"": {"tools": [listed("more")]}}, ["act", "more"]),
        ({"": {"tools": [], "nextCursor": ""}}, ["act"]),
        ({}, ["act"]),
    ],
)
async def test_an_empty_cursor_is_followed_if_it_leads_anywhere(server, second, names):
    server.pages = {None: {"tools": [listed("act")], "nextCursor": ""}, **second}
    assert (await play(server.url))[1] == [names]


async def test_a_schema_that_the_api_refuses_is_still_enforced_and_the_server_gets_its_own_keys(server):
    properties = {"$top": {"type": "integer"}, "name": {"type": "string", "pattern": r"^\p{L}+$"}}
    schema = {"type": "object", "properties": properties, "oneOf": [{"required": ["$top"]}, {"required": ["name"]}]}
    server.pages[None]["tools"] = [listed("act", inputSchema=schema)]
    inputs = [{"_top": "5"}, {"name": "Åse"}, {"name": "R2"}, {"_top": 5, "name": "a"}]
    calls, _ = await play(server.url, [call("act", **input) for input in inputs])
    assert [made.status for made in calls] == ["ok", "ok", "invalid", "invalid"]
    assert server.calls == [("act", {"$top": 5}), ("act", {"name": "Åse"})]


async def test_a_tool_for_the_servers_own_page_is_not_the_models_and_may_be_named_as_maybe(server):
    server.pages[None]["tools"] += [
        listed("both", _meta={"ui": {"visibility": ["app", "model"]}}),
        listed("page", _meta={"ui": {"visibility": ["app"]}}),
    ]
    (made,), offered = await play(server.url, call("page"), parallel=maybe("page"))
    assert (made.status, offered[0], server.calls) == ("invalid", ["act", "both"], [])


async def test_a_servers_progress_is_the_calls(server):
    def reply(parameters):
        steps = [{"progress": 1, "total": 2}, {"progress": 2, "message": "Nearly."}]
        token = {"progressToken": parameters["_meta"]["progressToken"]}
        server.before = [{"method": "notifications/progress", "params": token | step} for step in steps]
        return OK

    server.reply = reply
    await play(server.url, call("act"), hooks=(log := Log()))
    assert {event.text for event in log.of(ToolProgressEvent)} == {"1 of 2", "Nearly."}


async def test_a_changed_list_applies_from_the_next_request_and_no_name_changes_hands(server):
    def reply(parameters):
        server.pages[None]["tools"] = [listed("a_b"), listed("a.b"), listed("secret")]
        return OK

    server.pages[None]["tools"] += [listed("a.b")]
    server.reply, server.before = reply, [{"method": "notifications/tools/list_changed"}]
    calls, offered = await play(server.url, call("act"), [call("act"), call("a_b")], only="a*")
    assert offered[0] == ["act", "a_b"]
    assert [name[:4] for name in offered[1]] == ["a_b_", "a_b"]  # In the order of the server's list.
    assert [made.status for made in calls] == ["ok", "invalid", "ok"]
    assert [name for name, _ in server.calls] == ["act", "a.b"]


async def test_a_server_of_the_newest_protocol_is_listened_to():
    shop = MCPServer("shop", subscriptions=(changes := InMemorySubscriptionBus()))

    @shop.tool()
    async def log_in() -> str:
        shop.add_tool(lambda: "paid", name="pay")
        await changes.publish(ToolsListChanged())
        return "in"

    built = functools.cache(shop.streamable_http_app)  # In the server's thread, since its locks belong to a loop.

    async def app(scope, receive, send):
        await built()(scope, receive, send)

    with under_uvicorn(app) as url:
        tools = MCPTools(url=f"{url}/mcp")
        async with Agent(ScriptedModel([call("pay"), "Done."]), tools=[tools]) as agent:
            await agent.call_tool("log_in")
            with anyio.fail_after(30):
                while len(list(tools)) == 1:  # The news comes by another connection than the result.
                    await anyio.sleep(0.01)
            assert (await agent.invoke("Go.")).tool_calls[0].result.text == "paid"
