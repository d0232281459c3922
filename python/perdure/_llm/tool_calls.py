"""Turns a model's tool calls into picks, and their results into messages."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from .._answers import read_leniently
from .._base.error_info import ErrorInfo
from .._base.errors import InvalidAnswer, UnstorableValue
from .._base.escaping import printable
from .._calls.call import Call
from .._models import ChatReply, ToolCall
from .._planners.rounds import Decision, Round
from .._runs.approvals import Approve
from .._steps.tools import Spec, Tool
from .._values import encode
from .asking import Messages, assistant_message
from .attachments import content_of

#: The tools by the names that the model knows them by.
ToolsByName = dict[str, tuple[Tool, Spec]]

_REMOVED = "Error: This tool has been removed, and gave no result."


def decide_tool_calls(call: Call, reply: ChatReply, tools: ToolsByName, is_parallel: bool) -> Decision:
    picks = []
    calls: list[tuple[str, str, str | None]] = []
    for asked in reply.tool_calls:
        try:
            request = {"name": asked.name, "arguments": _arguments(asked, tools), "id": asked.id}
            tool, _ = tools[asked.name]
            if (real_name := tool._name_on_server(asked.name)) != asked.name:
                request["name_on_server"] = real_name
            picks.append((tool, request))
            calls.append((asked.id, asked.name, None))
        except InvalidAnswer as error:
            calls.append((asked.id, asked.name, printable(f"Error: {error}")))
            call.tell_tracers("tool_refused", (asked, ErrorInfo.of(error)))
    said = assistant_message(reply, reply.text) | {"tool_calls": [_for_history(asked) for asked in reply.tool_calls]}
    return Decision({"messages": [said], "calls": calls}, picks, is_parallel=is_parallel)


def overwritten_keys(round: Round) -> list[str]:
    """The keys at which one of the round's calls has overwritten another's write without having seen it."""
    # A result replaces the last one under its `output_key` in any case.
    return sorted(set(round.conflicts) - {step.output_key for step, _ in round.results if step})


def result_messages(round: Round) -> Messages:
    """One message for each of the round's tool calls, in the order in which the model asked."""
    messages: Messages = []
    outcomes = (
        (_REMOVED, True) if step is None and result is None else (_content(round, position), position in round.declined)
        for position, (step, result) in enumerate(round.results)
    )
    for id, name, refusal in round.memo.get("calls", ()):
        content, is_error = (refusal, True) if refusal else next(outcomes)
        message = {"role": "tool", "tool_call_id": id, "name": name, "content": content}
        messages.append(message | {"is_error": True} if is_error else message)
    return messages


def _content(round: Round, position: int) -> Any:
    """A call's result, after a note on its arguments if a person has changed them."""
    content = content_of(round.results[position][1])
    if position not in round.changed_arguments:
        return content
    note = Approve(round.changed_arguments[position]).note
    return f"{note}\n{content}" if isinstance(content, str) else [note, *content]


def _parsed(asked: ToolCall) -> dict[str, Any] | None:
    try:
        arguments = json.loads(asked.arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def _for_history(asked: ToolCall) -> dict[str, Any]:
    """The tool call as it is sent back to the model. Invalid arguments become `{}`, since servers refuse them."""
    return asdict(asked) | ({} if _parsed(asked) else {"arguments": "{}"})


def _arguments(asked: ToolCall, tools: ToolsByName) -> dict[str, Any]:
    if asked.name not in tools:
        raise InvalidAnswer(f"There is no tool {asked.name!r}. The tools are: {', '.join(tools) or 'none'}.")
    if (given := _parsed(asked)) is None:
        raise InvalidAnswer(f"The arguments must be a JSON object, not {asked.arguments:.200}")
    tool, spec = tools[asked.name]

    def checked(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            encode({"arguments": arguments}, asked.name)
        except UnstorableValue:
            raise InvalidAnswer("The arguments are too large or too deeply nested.") from None
        tool._check_arguments(asked.name, arguments)
        return arguments

    return read_leniently(checked, given, spec["parameters"])
