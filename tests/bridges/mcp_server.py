"""An MCP server that lists its tools three to a page: `mcp_server.py [circle | http PORT [legacy]]`."""

import base64
import json
import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server import Server
from starlette.responses import Response

PIXEL = base64.b64encode(b"\x89PNG").decode()
ORDER = {
    "type": "object",
    "properties": {
        "item": {"type": "string"},
        "count": {"type": "integer", "minimum": 1, "default": 1},
        "note": {"type": "string", "default": None},
        "to": {"type": "array", "items": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Address"}]}},
    },
    "required": ["item"],
    "$defs": {"Address": {"type": "object", "properties": {"country": {"type": "string", "default": "NO"}}}},
}
SCHEMAS = {
    "order": ORDER,
    "broken": {"type": "object", "properties": {"n": {"type": "whole"}}},
    "remote": {"type": "object", "properties": {"n": {"$ref": "urn:example:elsewhere"}}},
}
NAMES = [*SCHEMAS, "about", "media", "data", "fail", "refuse", "die", "hang", "a.b", "a_b", "files/read", "x" * 200]


async def list_tools(context, parameters):
    start = int(parameters.cursor or 0) if parameters else 0
    tools = [types.Tool(name=n, input_schema=SCHEMAS.get(n, {"type": "object"})) for n in NAMES[start : start + 3]]
    last = "3" if "circle" in sys.argv else None
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 3) if start + 3 < len(NAMES) else last)


def text(value, **fields):
    return types.CallToolResult(content=[types.TextContent(text=value)], **fields)


async def call_tool(context, parameters):
    match parameters.name:
        case "order":
            return text(json.dumps(parameters.arguments))
        case "about":
            token = context.request.headers.get("authorization") if context.request else None
            return text(json.dumps({"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd(), "token": token}))
        case "media":
            content = [
                types.ImageContent(data=PIXEL, mime_type="image/png"),
                types.EmbeddedResource(
                    resource=types.BlobResourceContents(uri="file:///a", blob=PIXEL, mime_type="application/pdf")
                ),
                types.ImageContent(data=PIXEL, mime_type="image/tiff"),
                types.ImageContent(data="A", mime_type="image/png"),
                types.AudioContent(data=PIXEL, mime_type="audio/wav"),
                types.EmbeddedResource(resource=types.TextResourceContents(uri="file:///b", text="notes")),
                types.ResourceLink(uri="file:///c", name="c"),
            ]
            return types.CallToolResult(content=content)
        case "data":
            return types.CallToolResult(content=[], structured_content={"rows": 2})
        case "fail":
            return text("Out of stock.", is_error=True)
        case "refuse":
            raise MCPError(-32000, "Not today.")
        case "die":
            with Path(parameters.arguments["log"]).open("a") as log:
                log.write("ran\n")
            os._exit(1)
        case "hang":
            await anyio.sleep_forever()
    return text(parameters.name)


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


def over_http():
    app = server.streamable_http_app()

    async def gate(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers.get(b"authorization") == b"Bearer expired":
            await Response(status_code=401)(scope, receive, send)
        elif headers.get(b"mcp-name") == b"order" and (status := headers.get(b"x-gateway")):  # A proxy gives up.
            await Response(status_code=int(status))(scope, receive, send)
        elif "legacy" in sys.argv and headers.get(b"mcp-protocol-version", b"") >= b"2026":  # They have no sessions.
            await Response(status_code=400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(gate, log_level="critical")).run([listener])


if __name__ == "__main__":
    over_http() if "http" in sys.argv else anyio.run(over_stdio)
