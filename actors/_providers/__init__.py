"""How `Claude` and `OpenAI` reach a server.

`provider` makes one attempt. A `request` module of the API writes its body, as `servers` says that this server needs
it. `transport` posts that through the SDK, `sse` cuts the answer into events, and the API's `reply` module gathers
those into a message. If the server refuses, `failures` says what that means. Only `transport` does I/O.
"""
