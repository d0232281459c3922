"""The step that runs a Pydantic AI agent."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import conversation_id_from_run_id, replay_scope
from pydantic_ai.models import Model

from perdure import Agent
from perdure.adapters import Recorder, RunOptions, adapter

from .._steps import check_type, step_name
from ._durability import Durability
from ._questions import DeferredCallQuestions


def durable(
    agent: AbstractAgent[Any, Any], prompt: str | Callable[..., Any], *, run_options: RunOptions = None, **options: Any
) -> Agent[..., Any]:
    """Makes a step of an agent, which is left as it is. Each model call and tool call is recorded.

    Args:
        agent: The agent.
        prompt: The user's message: a template over the scope, or a function of the scope that returns it.
        run_options: Keyword arguments for `agent.run`, such as `deps` or `usage_limits`, or a function of the scope
            that returns them. `deps` defaults to the workflow's.
        **options: The options of `perdure.agent`, except `transaction`. `name` defaults to the agent's.

    Returns:
        The step. Its result is the agent's output.

    Raises:
        InvalidArgument: An argument is unknown or cannot be used.
    """
    check_type(agent, AbstractAgent, "a pydantic_ai.Agent")

    async def run(recorder: Recorder, message: Any, given: dict[str, Any]) -> Any:
        run_id = recorder.ctx.idempotency_key
        arguments: dict[str, Any] = {"deps": recorder.ctx.deps, "infer_name": False, "run_id": run_id} | given
        if not given.get("message_history"):
            arguments.setdefault("conversation_id", conversation_id_from_run_id(run_id))
        durability = Durability(recorder, given, _can_stream(given.get("model") or agent.model))
        own = [*DeferredCallQuestions(recorder).capabilities(), durability]
        arguments["capabilities"] = [*(given.get("capabilities") or ()), *own]
        recorder.track(arguments["deps"])
        threads = agent.using_thread_executor(executor) if (executor := recorder.executor) else nullcontext()
        with replay_scope(), threads:
            return (await agent.run(message, **arguments)).output

    options["name"] = options.get("name") or step_name(agent.name)
    return adapter(run, prompt, run_options=run_options, **options)


def _can_stream(model: object) -> bool:
    """A `FunctionModel` may lack a stream function, and a program's own model may lack the method."""
    has_method = getattr(type(model), "request_stream", None) is not Model.request_stream
    return has_method and getattr(model, "stream_function", True) is not None
