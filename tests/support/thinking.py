"""A stand-in for a thinking model. Like the providers, it refuses a conversation whose earlier turns were changed."""

import hashlib
import json
from dataclasses import replace

from support.chat_formats import anthropic_content, api_of, chat_message, responses_output
from support.chat_server import ChatServer, refusal


def thinking_server(*turns):
    """Says `turns` in order. It keeps no state, so any process may repeat a request.

    Each turn is signed for all that came before it, as Claude's thinking is.
    """

    def answer(handler):
        api = api_of(handler.path)
        conversation, position = handler.body.get("messages") or handler.body["input"], 0
        for turn in turns:
            position = next((at for at in range(position, len(conversation)) if _is_models(conversation[at])), None)
            before = [handler.body.get("system"), handler.body.get("tools"), conversation[:position]]
            signed = replace(turn, signature=hashlib.sha256(json.dumps(before).encode()).hexdigest())
            if position is None:
                return signed
            expected = _sent_back(api, signed)
            if (found := conversation[position : position + len(expected)]) != expected:
                return refusal(f"A turn was changed. Expected {expected}, found {found}")
            position += len(expected)
        return refusal("The conversation has ended.")

    return ChatServer(otherwise=answer)


def _is_models(item):
    return item.get("role") == "assistant" or item.get("type") in ("reasoning", "function_call")


def _sent_back(api, say):
    if api == "chat":
        return [{name: value for name, value in chat_message(say).items() if value} | {"content": say.text}]
    return responses_output(say) if api == "responses" else [{"role": "assistant", "content": anthropic_content(say)}]
