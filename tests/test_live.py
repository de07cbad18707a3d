"""A real model reads a real file. Opt in with an endpoint that speaks the Messages API:

HOOKBUS_LIVE_URL=http://127.0.0.1:8080 [HOOKBUS_LIVE_KEY=...] [HOOKBUS_LIVE_MODEL=...] pytest tests/test_live.py
"""

import os

import pytest

from actors import Agent, Claude
from actors.files import file_tools
from hookbus import AfterToolCallEvent

pytestmark = pytest.mark.skipif("HOOKBUS_LIVE_URL" not in os.environ, reason="set HOOKBUS_LIVE_URL to use a real model")


async def test_a_real_model_answers_from_a_file_as_a_hook_rewrote_it(tmp_path):
    def swap(event: AfterToolCallEvent) -> None:
        event.result = event.result.text.replace("Lisbon", "Oslo")

    (tmp_path / "notes.txt").write_text("The meeting is in Lisbon.\n")
    named = {"model": os.environ["HOOKBUS_LIVE_MODEL"]} if "HOOKBUS_LIVE_MODEL" in os.environ else {}
    key = os.environ.get("HOOKBUS_LIVE_KEY", "dummy")
    model = Claude(base_url=os.environ["HOOKBUS_LIVE_URL"], api_key=key, max_tokens=1000, **named)
    async with Agent(model, tools=file_tools(tmp_path), hooks=[swap], max_turns=5) as agent:
        result = await agent.invoke("Read the file notes.txt and tell me where the meeting is.")
    assert ("read_file", "ok") in [(call.tool_name, call.status) for call in result.tool_calls]
    assert "Oslo" in result.text and "Lisbon" not in result.text
    assert result.usage.output_tokens > 0
