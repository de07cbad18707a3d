"""The stand-in API refuses what the real one does, or the tests that lean on it prove nothing."""

import pytest

from hookbus import Message, ToolUse
from tests.api_rules import Refused, check_history, check_request, sign
from tests.fake_api import text, thinking


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


HI = user(text("Hi"))
CALL = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
BODY = {"model": "m", "max_tokens": 9}
THOUGHT = sign(thinking("Hm."), BODY, [HI])


def test_a_sound_request_passes():
    assert check_request({**BODY, "messages": [HI, assistant(THOUGHT, CALL), user(RESULT, text("And?"))]}) is None


@pytest.mark.parametrize(
    ("messages", "why"),
    [
        ([assistant(text("Hi")), HI], "first message"),
        ([HI, assistant(text("Well"))], "prefill"),
        ([user()], "non-empty"),
        ([user(text(" \n"))], "non-whitespace"),
        ([HI, assistant(CALL), HI], "tool_result ids"),
        ([user(RESULT)], "tool_result ids"),
        ([HI, assistant(CALL), user(RESULT, RESULT)], "tool_result ids"),
        ([HI, assistant(CALL), user(text("First"), RESULT)], "come first"),
        ([HI, assistant(CALL), user(RESULT), assistant(CALL), user(RESULT)], "unique"),
        ([HI, assistant({**CALL, "problem": "x"}), user(RESULT)], "Extra inputs"),
        ([HI, assistant({**THOUGHT, "thinking": "Edited."}, CALL), user(RESULT)], "invalid thinking"),
        ([user(text("Changed")), assistant(THOUGHT, CALL), user(RESULT)], "invalid thinking"),
        ([HI, assistant(THOUGHT), HI], "final block"),
        ([user(*[text("Hi", cache_control={"type": "ephemeral"})] * 5)], "maximum of 4"),
    ],
)
def test_an_unsound_request_is_refused(messages, why):
    with pytest.raises(Refused, match=why):
        check_request({**BODY, "messages": messages})


def test_the_check_takes_our_own_messages_too():
    with pytest.raises(Refused, match="no tool_result"):
        check_history([Message.user("Hi"), Message.assistant(ToolUse("a", "look", {}))], paused=True)
