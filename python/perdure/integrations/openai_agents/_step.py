"""The step that runs an agent of the OpenAI Agents SDK."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import agents

from perdure import Agent, Reject
from perdure.adapters import Recorder, RunOptions, adapter

from .._steps import check_type, refuse_options, step_name
from ._clones import Clones
from ._models import RecordedProvider, recorded_model
from ._servers import Servers
from ._tools import RecordedTools, check_tools

_REFUSED = {"session": "each entry of the step would add its items again; return earlier items from a prompt function"}


def durable(
    agent: agents.Agent[Any], prompt: str | Callable[..., Any], *, run_options: RunOptions = None, **options: Any
) -> Agent[..., Any]:
    """Makes a step of an agent, which is left as it is. Each model call and tool call is recorded, also after handoffs.

    Args:
        agent: The agent.
        prompt: The input: a template over the scope, or a function of the scope that returns text or a list of items.
        run_options: Keyword arguments for `Runner.run`, such as `context` or `max_turns`, or a function of the scope
            that returns them. `context` defaults to the workflow's `deps`.
        **options: The options of `perdure.agent`, except `transaction`. `name` defaults to the agent's.

    Returns:
        The step. Its result is the run's `final_output`.

    Raises:
        InvalidArgument: An argument is unknown or cannot be used.
        InvalidWorkflow: The agent has a kind of tool whose calls cannot be recorded.
    """
    check_type(agent, agents.Agent, "an agents.Agent")
    check_tools(agent)

    async def run(recorder: Recorder, message: Any, given: dict[str, Any]) -> Any:
        refuse_options(given, _REFUSED)
        config = given.get("run_config") or {}
        config = agents.RunConfig(**config) if isinstance(config, dict) else config
        recorder.track(context := given.pop("context", recorder.ctx.deps))
        async with Servers() as servers:
            tools = RecordedTools(recorder, config)
            clones = Clones(recorder, tools, servers)
            given["run_config"] = replace(
                config,
                model=recorded_model(recorder, config.model),
                model_provider=RecordedProvider(recorder, config.model_provider),
                input_guardrails=clones.input_guardrails(config.input_guardrails or [], "run"),
            )
            result = await agents.Runner.run(clones.of(agent), message, context=context, **given)
            while result.interruptions:
                state = result.to_state()
                decisions = await asyncio.gather(*map(tools.approve, result.interruptions))
                for item, decision in zip(result.interruptions, decisions, strict=True):
                    if isinstance(decision, Reject):
                        state.reject(item, rejection_message=decision.note)
                    else:
                        state.approve(item)
                result = await agents.Runner.run(clones.of(agent), state, **given)
        return result.final_output

    options["name"] = options.get("name") or step_name(agent.name)
    return adapter(run, prompt, run_options=run_options, **options)
