"""A server that sends too much, to an agent in a process whose memory is capped; and one that wants a token."""

import json
import subprocess
import sys
import zlib
from urllib.parse import parse_qs

import pytest
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from actors.testing import call
from tests.bridges.servers import under_uvicorn
from tests.bridges.test_mcp_mismatches import Server, play

MIB = 2**20
HEAD, TAIL = '{"jsonrpc": "2.0", "id": %s, "result": {"content": [{"type": "text", "text": "', '"}]}}'
DEEP = '{"jsonrpc": "2.0", "id": %s, "result": {"structuredContent": {"a": ' + "[" * 5000 + "]" * 5000 + "}}}"

# Each call names the size of its reply, in MiB.
PROCESS = f"""
import json, sys

for line in sys.stdin:
    message = json.loads(line)
    reply = {{"jsonrpc": "2.0", "id": message.get("id")}}
    if message["method"] == "tools/call":
        size = message["params"]["arguments"]["size"]
        if size == "deep":
            print({DEEP!r} % json.dumps(message["id"]), flush=True)
            continue
        print({HEAD!r} % json.dumps(message["id"]), end="")
        for _ in range(size):
            print("x" * {MIB}, end="")
        print({TAIL!r}, flush=True)
    elif message["method"] == "initialize":
        info = {{"name": "big", "version": "1"}}
        about = {{"protocolVersion": "2025-06-18", "serverInfo": info, "capabilities": {{}}}}
        print(json.dumps({{**reply, "result": about}}), flush=True)
    elif message["method"] == "tools/list":
        print(json.dumps({{**reply, "result": {{"tools": [{{"name": "act"}}]}}}}), flush=True)
    elif "id" in message:
        print(json.dumps({{**reply, "error": {{"code": -32601, "message": "No such thing."}}}}), flush=True)
"""

AGENT = """
import asyncio, json, logging, resource, sys
from actors import Agent
from actors.bridges.mcp import MCPTools
from actors.testing import ScriptedModel, call

async def main(process, *urls):
    for server in [MCPTools(sys.executable, ["-c", process]), *(MCPTools(url=url) for url in urls)]:
        model = ScriptedModel([*(call("act", size=size) for size in (2000, "deep", 4)), "Done."])
        async with Agent(model, tools=[server]) as agent:
            calls = (await agent.invoke("Go.")).tool_calls
        print(json.dumps([[made.status, len(made.result.text), made.result.text[:200]] for made in calls]))

logging.disable()
resource.setrlimit(resource.RLIMIT_DATA, (700 * 2**20,) * 2)
asyncio.run(main(*sys.argv[1:]))
"""


class Flood(Server):
    def __init__(self, form):
        self.form = form
        self.reset()

    def respond(self, message):
        if message["method"] != "tools/call":
            return super().respond(message)
        size, id = message["params"]["arguments"]["size"], json.dumps(message["id"])
        pieces = [DEEP % id] if size == "deep" else [HEAD % id, *["x" * MIB] * size, TAIL]
        if self.form == "events":
            return StreamingResponse(iter(["data: ", *pieces, "\n\n"]), media_type="text/event-stream")
        if self.form == "json":
            return StreamingResponse(iter(pieces), media_type="application/json")
        packer = zlib.compressobj(1, wbits=31)
        packed = b"".join(packer.compress(piece.encode()) for piece in pieces[:100]) + packer.flush()
        return Response(packed, media_type="application/json", headers={"content-encoding": "gzip"})


def test_a_reply_that_is_too_large_or_too_deep_is_refused_at_once_and_the_next_call_works():
    with under_uvicorn(Flood("events")) as a, under_uvicorn(Flood("json")) as b, under_uvicorn(Flood("gzip")) as c:
        printed = subprocess.check_output([sys.executable, "-c", AGENT, PROCESS, a, b, c], text=True, timeout=120)
    servers = [json.loads(line) for line in printed.splitlines()]
    assert [[status for status, _, _ in calls] for calls in servers] == [["unknown", "unknown", "ok"]] * 4
    for large, deep, fine in servers:
        assert "over 32 MiB" in large[2] and "nested over 200 deep" in deep[2]
        assert fine[1] == 4 * MIB


class Guarded(Server):
    """It is its own authorization server, and knows one client."""

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        if request.url.path == "/token":
            is_known = parse_qs((await request.body()).decode())["client_secret"] == ["right"]
            granted = JSONResponse({"access_token": "granted", "token_type": "Bearer"})
            response = granted if is_known else JSONResponse({"error": "invalid_client"}, 401)
        elif request.url.path.startswith("/.well-known/oauth-authorization-server"):
            about = {"issuer": self.url, "authorization_endpoint": f"{self.url}/no", "response_types_supported": []}
            response = JSONResponse({**about, "token_endpoint": f"{self.url}/token"})
        elif request.url.path.startswith("/.well-known/oauth-protected-resource"):
            response = JSONResponse({"resource": f"{self.url}/mcp", "authorization_servers": [self.url]})
        elif request.headers.get("authorization") == "Bearer granted":
            response = super().__call__
        else:
            response = Response(status_code=401, headers={"www-authenticate": "Bearer"})
        await response(scope, receive, send)


class Tokens:
    tokens = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return None


@pytest.mark.loops("asyncio", "uvloop", "trio")
async def test_the_sdks_oauth_provider_signs_in():
    def auth(secret):
        return ClientCredentialsOAuthProvider(
            f"{server.url}/mcp", Tokens(), "shop", secret, "client_secret_post", issuer=server.url
        )

    (server := Guarded()).reset()
    with under_uvicorn(server) as server.url:
        (made,), _ = await play(f"{server.url}/mcp", call("act"), auth=auth("right"))
        assert (made.status, server.calls) == ("ok", [("act", {})])
        with pytest.raises(ConnectionError, match="HTTP 401; check the credentials"):
            await play(f"{server.url}/mcp", auth=auth("wrong"))
