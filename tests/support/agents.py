"""Scripted models for LLM agents."""

import json

from perdure import ChatReply, LlmAgent, MemoryStore, ToolCall, Workflow, tool
from perdure.testing import ScriptedModel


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


def echo(messages):
    """A reply that repeats the last message."""
    return messages[-1]["content"]


def said(messages):
    return [message["content"] for message in messages]


def flow(*steps, store=None, **options):
    return Workflow("w", *steps, store=store or MemoryStore(), **options)


def using(tools, *replies, store=None, **options):
    return flow(LlmAgent("a", ScriptedModel(*replies, tell), "?", tools=tools, **options), store=store)


def by_tool(value):
    """What a model is shown of a tool's result."""
    return using([tool(lambda: value, name="fetch")], use("fetch")).run().output


def spec_of(given):
    seen = []
    LlmAgent("a", lambda messages, tools: seen.extend(tools) or "", "?", tools=[given])()
    return seen[0]


def open_questions(run):
    return {question.id: question.prompt for question in run.pending}
