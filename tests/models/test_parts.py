"""Messages whose content is a list of parts."""

import pytest

from perdure import Attachment, InvalidArgument

PHOTO, PDF = Attachment(b"png", "image/png"), Attachment(b"pdf", "application/pdf")
PHOTO_URL, PDF_URL, REMOTE = "data:image/png;base64,cG5n", "data:application/pdf;base64,cGRm", "https://shop.test/a.png"
NATIVE = {"type": "part_from_the_future", "data": 1}
SENT = {
    "chat": [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": PHOTO_URL}},
        {"type": "file", "file": {"filename": "attachment.pdf", "file_data": PDF_URL}},
        {"type": "image_url", "image_url": {"url": REMOTE, "detail": "low"}},
    ],
    "responses": [
        {"type": "input_text", "text": "Look"},
        {"type": "input_image", "image_url": PHOTO_URL, "detail": "auto"},
        {"type": "input_file", "filename": "attachment.pdf", "file_data": PDF_URL},
        {"type": "input_image", "image_url": REMOTE, "detail": "low"},
    ],
    "anthropic": [
        {"type": "text", "text": "Look"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "cGRm"},
            "title": "attachment.pdf",
        },
        {"type": "image", "source": {"type": "url", "url": REMOTE}},
    ],
}


@pytest.fixture
def send(client, server):
    def send(*messages):
        server.script("ok")
        client()(messages)
        body = server.requests[-1].body
        return body.get("messages") or body["input"]

    return send


def results(*contents):
    calls = [{"id": str(number), "name": "f", "arguments": "{}"} for number in range(len(contents))]
    answers = [{"role": "tool", "tool_call_id": str(number), "content": it} for number, it in enumerate(contents)]
    return {"role": "assistant", "content": "", "tool_calls": calls}, *answers


def test_parts_take_each_apis_form(api, send):
    [message] = send({"role": "user", "content": ["Look", PHOTO, PDF, SENT["chat"][3], NATIVE]})
    assert message["content"] == [*SENT[api], NATIVE]
    assert send({"role": "user", "content": SENT[api]})[0]["content"] == SENT[api]


def test_a_tools_result_may_have_parts(api, send):
    sent = send(*results(["Look", PHOTO], "plain"))
    if api == "chat":
        # Nothing may come between the results.
        assert [(message["role"], message["content"]) for message in sent[1:3]] == [("tool", "Look"), ("tool", "plain")]
        assert sent[3]["role"] == "user" and sent[3]["content"][1:] == SENT[api][1:2]
    else:
        assert (sent[2]["output"] if api == "responses" else sent[1]["content"][0]["content"]) == SENT[api][:2]


@pytest.mark.parametrize("media_type", ["text/csv", "application/json", "image/svg+xml"])
def test_a_text_file_is_sent_as_text(send, media_type):
    [message] = send({"role": "user", "content": Attachment("\ufeffZürich".encode(), media_type, "towns")})
    assert message["content"][0]["text"] == f"(attachment towns: {media_type}, 10 bytes)\nZürich"
    with pytest.raises(InvalidArgument, match="not UTF-8"):
        send({"role": "user", "content": [Attachment(b"\xfc", media_type)]})


@pytest.mark.parametrize("media_type", ["application/zip", "image/tiff", "audio/wav", "text/plain"])
def test_a_result_that_a_provider_would_refuse_is_described(send, media_type):
    sent = str(send(*results([Attachment(b"\xfc", media_type)])))
    assert f"{media_type}, 1 bytes) cannot be shown" in sent and "base64" not in sent


@pytest.mark.parametrize("content", [[], [b"png"], [{"text": "Hi"}], [["Hi"]], b"png"])
def test_bad_parts(send, content):
    with pytest.raises(InvalidArgument, match="must be a str"):
        send({"role": "user", "content": content})
