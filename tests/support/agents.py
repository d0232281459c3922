"""Scripted models for LLM agents."""

import json

from perdure import ChatReply, MemoryStore, ToolCall, Workflow


def use(name, /, **arguments):
    """A reply that asks for one tool."""
    return uses((name, json.dumps(arguments)))


def uses(*calls):
    return ChatReply("", tool_calls=tuple(ToolCall(f"c{n}", *call) for n, call in enumerate(calls)))


def results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def tell(messages):
    """A reply that repeats what the tools said."""
    return " | ".join(results(messages))


def said(messages):
    return [message["content"] for message in messages]


def flow(*steps, store=None, **options):
    return Workflow("w", *steps, store=store or MemoryStore(), **options)
