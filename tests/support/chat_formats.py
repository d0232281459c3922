"""A `Say` as each API sends it, whole and streamed. The providers' SDKs check these in tests/models/test_sdks.py."""

import itertools
import json
from dataclasses import replace

THOUGHT = "Let me think.\n\nLet me think."


def api_of(path):
    return "anthropic" if "/messages" in path else "responses" if "/responses" in path else "chat"


def split(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def finish_reason(say):
    return say.finish or ("tool_calls" if say.calls else "stop")


def chat_message(say):
    """A thinking model's turn has DeepSeek's field, and Gemini's on its first call."""
    calls = [{"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in say.calls]
    message = {"role": "assistant", "content": say.text or None, "refusal": None, "tool_calls": calls or None}
    if say.signature:
        message["reasoning_content"] = THOUGHT
        for call in calls[:1]:
            call["extra_content"] = {"google": {"thought_signature": say.signature}}
    return message


def chat_body(say):
    return {
        "id": "chat_1",
        "object": "chat.completion",
        "created": 0,
        "model": "served",
        "choices": [{"index": 0, "message": chat_message(say), "finish_reason": finish_reason(say)}],
        "usage": {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1], "total_tokens": sum(say.usage)},
    }


def chat_events(say):
    head, message = chat_body(say) | {"object": "chat.completion.chunk"}, chat_message(say)

    def chunk(finish=None, **delta):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": None}

    yield chunk(role="assistant", content="")
    yield from (chunk(reasoning_content=piece) for piece in split(message.get("reasoning_content", "")))
    yield from (chunk(content=piece) for piece in split(say.text)[: say.pieces])
    if say.pieces is not None:
        return
    for index, call in enumerate(message["tool_calls"] or ()):
        yield chunk(tool_calls=[call | {"index": index, "function": {"name": call["function"]["name"]}}])
        for part in split(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": part}}])
    yield chunk(finish_reason(say))
    yield head | {"choices": []}
    yield "[DONE]"


def responses_output(say):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": say.signature}
    text = {"type": "output_text", "text": say.text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
    calls = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": n, "arguments": a, "status": "completed"}
        for id, n, a in say.calls
    ]
    return [reasoning] * bool(say.signature) + [message] * bool(say.text or not calls) + calls


def responses_body(say):
    reason = {"stop": None, "tool_calls": None, "length": "max_output_tokens"}.get(finish_reason(say), say.finish)
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 0,
        "model": "served",
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "output": responses_output(say),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": say.usage[0],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": say.usage[1],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sum(say.usage),
        },
    }


def responses_events(say):
    body, numbers = responses_body(say), itertools.count()

    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    begun = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield event("created", response=body | begun)
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        blank = {"reasoning": {"encrypted_content": "part"}, "message": {"content": []}}.get(item["type"])
        yield event("output_item.added", output_index=index, item=item | (blank or {"arguments": ""}))
        if item["type"] == "message":
            yield event("content_part.added", **place, content_index=0, part=item["content"][0] | {"text": ""})
            for piece in split(say.text)[: say.pieces]:
                yield event("output_text.delta", **place, content_index=0, delta=piece, logprobs=[])
            if say.pieces is not None:
                return
        for piece in split(item.get("arguments", "")):
            yield event("function_call_arguments.delta", **place, delta=piece)
        yield event("output_item.done", output_index=index, item=item)
    yield event(body["status"], response=body)


def anthropic_content(say):
    thinking = [
        {"type": "thinking", "thinking": THOUGHT, "signature": say.signature},
        {"type": "redacted_thinking", "data": say.signature[::-1]},
    ]
    calls = [{"type": "tool_use", "id": id, "name": n, "input": json.loads(a or "{}")} for id, n, a in say.calls]
    return thinking * bool(say.signature) + [{"type": "text", "text": say.text}] * bool(say.text) + calls


def anthropic_body(say):
    reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "served",
        "content": anthropic_content(say),
        "stop_reason": reasons.get(finish_reason(say), say.finish),
        "usage": {"input_tokens": say.usage[0], "output_tokens": say.usage[1]},
    }


def anthropic_events(say):
    # Streamed arguments need not parse, as when the reply is cut off.
    body = anthropic_body(replace(say, calls=[(id, name, "") for id, name, _ in say.calls]))
    arguments = (arguments for _, _, arguments in say.calls)
    usage = {"input_tokens": say.usage[0], "output_tokens": 1}
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None, "usage": usage}}
    yield {"type": "ping"}
    for index, block in enumerate(body["content"]):
        blank, deltas = {}, []
        if block["type"] == "text":
            blank, deltas = {"text": ""}, [{"type": "text_delta", "text": it} for it in split(say.text)[: say.pieces]]
        elif block["type"] == "thinking":
            blank = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in split(THOUGHT)]
            deltas.append({"type": "signature_delta", "signature": say.signature})
        elif block["type"] == "tool_use":
            blank = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in split(next(arguments))]
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        if block["type"] == "text" and say.pieces is not None:
            return
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": say.usage[1]}}
    yield {"type": "message_stop"}


FORMATS = {
    "chat": (chat_body, chat_events),
    "responses": (responses_body, responses_events),
    "anthropic": (anthropic_body, anthropic_events),
}
