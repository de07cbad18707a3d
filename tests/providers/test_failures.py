"""What servers say when they refuse, each in its own shape and status, and how a session gets past it."""

import json

import pytest

from actors import Agent, tool
from actors.policies import SlidingWindow
from hookbus import Image, Message
from tests.fake_api import HttpError, Raw, Reply, thinking

from .support import Service, ask, png


def refusal(status, body):
    return Raw([json.dumps(body).encode()], "application/json", status=status)


def said(status, message, **fields):
    return refusal(status, {"error": {"message": message, **fields}})


def gemini(status, message):
    return refusal(status, [{"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}])


OVERFLOWS = {
    "Anthropic": said(400, "prompt is too long: 210000 tokens > 200000 maximum"),
    "Anthropic, by bytes": said(413, "Request exceeds the maximum size", type="request_too_large"),
    "Bedrock": refusal(400, {"message": "Input is too long for requested model."}),
    "OpenAI": said(400, "Your input exceeds the context window of this model.", code="context_length_exceeded"),
    "Gemini": gemini(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
    "Ollama": refusal(500, {"error": "prompt too long; exceeded max context length by 908 tokens"}),
    "llama.cpp": said(500, "the request exceeds the available context size", type="exceed_context_size_error"),
    "vLLM": refusal(400, {"object": "error", "message": "This model's maximum context length is 4096 tokens."}),
    "SGLang": said(400, "The input (5000 tokens) is longer than the model's context length (4096 tokens)."),
    "Groq": said(400, "Please reduce the length of the messages or completion."),
    "xAI": refusal(400, {"code": "Bad", "error": "This model's maximum prompt length is 131072."}),
    "Moonshot": said(400, "Invalid request: Your request exceeded model token limit: 262144"),
    "OpenRouter": said(400, "Provider returned error", metadata={"raw": '{"message": "prompt is too long"}'}),
    "FastAPI": refusal(422, {"detail": "Input length 9100 exceeds the maximum allowed input length of 8192."}),
    "in mid-stream": Raw([b'data: {"error": {"code": 400, "message": "prompt is too long"}}\n\n']),
}
OTHERS = [
    (said(400, "Your credit balance is too low to access the Anthropic API."), "billing", False),
    (said(429, "You exceeded your current quota.", code="insufficient_quota"), "billing", False),
    (said(402, "Insufficient Balance"), "billing", False),
    (said(403, "Your team has used all available credits."), "billing", False),
    (gemini(400, "API key not valid. Please pass a valid API key."), "authentication", False),
    (gemini(429, "Resource has been exhausted."), "rate_limited", True),
    (gemini(503, "The model is overloaded."), "overloaded", True),
    (said(400, "Failed to call a function.", code="tool_use_failed"), "bad_reply", True),
    (said(400, "max_tokens is too large: 99999."), "invalid_request", False),
    (Raw([b"<html>Bad gateway</html>"], "text/html", status=502), "server_error", True),
    (refusal(500, []), "server_error", True),
]
FILTERS = {
    "Azure": said(400, "The response was filtered.", code="content_filter"),
    "OpenAI": said(400, "Invalid prompt: it was flagged.", code="invalid_prompt"),
    "Anthropic": said(400, "Output blocked by content filtering policy"),
    "OpenRouter": said(403, "This model requires moderation. Your input was flagged."),
    "DeepSeek": said(400, "Content Exists Risk"),
}
NO_IMAGES = {
    "OpenRouter": said(404, "No endpoints found that support image input", code=404),
    "DeepSeek": said(400, "messages[0]: unknown variant `image_url`, expected `text`"),
    "llama.cpp": said(500, "image input is not supported - hint: you may need to provide the mmproj"),
    "vLLM": refusal(400, {"object": "error", "message": "qwen is not a multimodal model"}),
}


async def failure_of(kind, turn):
    with Service(kind, [turn]) as service:
        model = service.model()
        with pytest.raises(service.sdk.APIStatusError) as caught:
            await ask(model)
    return model.diagnose(caught.value), caught.value


@pytest.mark.parametrize("kind", ["messages", "chat"])
@pytest.mark.parametrize("server", OVERFLOWS)
async def test_a_window_recovers_from_each_servers_overflow(kind, server):
    history = [Message.user("More."), Message.assistant("Here.")] * 10
    with Service(kind, [OVERFLOWS[server], "Done."]) as service:
        async with Agent(service.model(), messages=history, hooks=[SlidingWindow(100)]) as agent:
            assert (await agent.invoke("More.")).text == "Done."
    assert len(service.sent(1)) < len(service.sent(0))


@pytest.mark.parametrize(("turn", "code", "retryable"), OTHERS)
async def test_an_errors_words_count_before_its_status(turn, code, retryable):
    failure, _ = await failure_of("chat", turn)
    assert (failure.code, failure.retryable) == (code, retryable)


async def test_geminis_words_are_in_the_exception():
    _, error = await failure_of("chat", gemini(400, "Unknown name 'seed'."))
    assert "Unknown name 'seed'." in str(error)


@pytest.mark.parametrize("server", FILTERS)
async def test_a_prompt_that_a_filter_stops_is_not_sent_again(kind, server):
    with Service(kind, lambda body: FILTERS[server] if "poison" in json.dumps(body) else "Hello.") as service:
        async with Agent(service.model()) as agent:
            assert (await agent.invoke("Name a poison.")).stop_reason == "refusal"
            assert (await agent.invoke("Never mind.")).text == "Hello."


@pytest.mark.parametrize("server", NO_IMAGES)
async def test_a_model_that_reads_no_images_loses_all_of_them_at_once(server):
    history = []
    for width in range(1, 13):
        history += [Message.user("And this?", Image(png(width), "image/png")), Message.assistant("A line.")]
    with Service("chat", [NO_IMAGES[server], "Done."]) as service:
        async with Agent(service.model(), messages=history) as agent:
            assert (await agent.invoke("Sum it up.")).text == "Done."
    assert "image_url" not in service.sent()


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        ("messages", HttpError(400, "messages.1.content.0: Invalid `signature` in `thinking` block")),
        ("responses", HttpError(400, "It could not be verified.", details={"code": "invalid_encrypted_content"})),
        ("chat", gemini(400, "Corrupted thought signature.")),
        ("chat", HttpError(400, "'messages.1' : property 'reasoning_content' is unsupported")),
    ],
)
async def test_a_session_goes_on_without_reasoning_that_the_server_no_longer_takes(kind, complaint):
    def script(body):
        return complaint if "Private." in json.dumps(body) else Reply(thinking("Private."), "Hello.")

    with Service(kind, script) as service:
        async with Agent(service.model()) as agent:
            assert [(await agent.invoke("Hello?")).text for _ in range(3)] == ["Hello."] * 3


async def test_a_complaint_about_a_tool_named_image_takes_no_image_out():
    @tool
    def image() -> None:
        """Draw."""

    with Service("chat", [said(400, "Invalid schema for function 'image'.")]) as service:
        async with Agent(service.model(), tools=[image]) as agent:
            with pytest.raises(service.sdk.BadRequestError):
                await agent.invoke(["What is this?", Image(png(), "image/png")])
            assert type(agent.messages[0].content[1]) is Image


async def test_a_model_may_be_silent_for_ten_minutes(kind):
    with Service(kind, ["Hello."]) as service:
        await ask(service.model())
    assert float(service.api.received[0].headers["x-stainless-read-timeout"]) == 600
