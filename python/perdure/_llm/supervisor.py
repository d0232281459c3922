"""A model that picks the next agent, and its arguments."""

from __future__ import annotations

import contextlib
import json
from functools import partial
from typing import Any, Literal

from .._answers import build, read_leniently, schema_of
from .._base import checks
from .._base.checks import Names
from .._base.errors import InvalidAnswer, InvalidArgument, InvalidReply, InvalidWorkflow, UnstorableValue
from .._base.escaping import printable
from .._base.log import warn
from .._calls.call import Call
from .._calls.callback import Callback
from .._calls.template import Template
from .._planners.rounds import Decision, PlannerBase, Round
from .._steps.agent import Agent
from .._steps.options import CommonOptions, Unpack, check_options
from .._steps.step import Step, StepLike
from .._text import as_text, shortened
from .._values import encode
from .asking import NOTHING, Messages, ModelSource, assistant_message, transcript
from .attachments import AttachmentSource, first_decision, first_messages, prompt_for_memory
from .memory import ChatMemory, check_memory, memory_in_use
from .outdated_answers import digests_of_answered, drop_outdated_answers, subtree, void_answers_about
from .parsing import json_in
from .reasoning import without_reasoning

_DONE = "done"
_MAX_SHOWN = 2000
_SYSTEM = """You direct these agents, one at a time, until the task is done:
{agents}

Reply with only a JSON object: {{"agent": NAME, "arguments": {{...}}}}
An argument that is already known may be left out. When the task is done, reply {{"agent": "done"}}"""


def _description_of(step: Step) -> str:
    if step._kind == "human":
        return "Asks a person."
    parts = () if isinstance(step, Agent) else (_description_of(child) for _, child in step._children)
    return " ".join((getattr(step, "description", "") or " ".join(parts)).split())


def _parameters(step: Step) -> dict[str, Any]:
    """The step's arguments, each with its type, or with None if it has none that JSON can hold."""
    types: dict[str, Any] = dict.fromkeys(step.input_keys)
    if type(step) is Agent:
        for parameter, is_context in step._body.parameters:
            if not is_context and parameter.kind is not parameter.VAR_KEYWORD:
                types[parameter.name] = None
                with contextlib.suppress(InvalidArgument):
                    schema_of(hint := step._body.annotations.get(parameter.name))
                    types[parameter.name] = hint
    elif not isinstance(step, Agent):
        for _, child in step._children:
            types |= {key: hint for key, hint in _parameters(child).items() if key in types and hint is not None}
        if step._kind == "for_each":
            types[step._settings["items_key"]] = list
    return types


def _argument_names(step: Step) -> list[str]:
    """The names of the step's arguments.

    Unlike `_parameters` it reads no annotations, which may name classes that are not defined yet.
    """
    if type(step) is Agent:
        return list(step._body.signature.parameters)
    return [] if step._kind == "planner" else step.input_keys


class _Supervisor(PlannerBase):
    _can_wait_on_loop = True
    _model: ModelSource
    _task: Template | None
    _chat_memory: ChatMemory | None
    _protected: set[str]
    _limits: tuple[int, int]
    _summarises: bool
    _continues_at_cap: bool

    @property
    def input_keys(self) -> list[str]:
        return self._task.keys if self._task else []

    def _writable_parameters(self, call: Call, step: Step) -> dict[str, Any]:
        """The arguments of the step that the model may set.

        It may not forge an answer or another step's result, nor choose whose rows a retriever reads.
        """
        closed: set[str | None] = {*self._protected, *call.workflow.gate_keys}
        own = list(subtree(step))
        for other in call.workflow.steps:
            if other not in own:
                closed.add(other.output_key)
            if isinstance(params := getattr(other, "_params", None), Callback):
                closed.update(params.signature.parameters)
        return (
            {} if step._kind == "human" else {key: hint for key, hint in _parameters(step).items() if key not in closed}
        )

    def _write_arguments(self, call: Call, step: Step, arguments: dict[str, Any]) -> None:
        """Writes the arguments to the scope, unless one would change what a person has answered about."""
        changed = set()
        for key, value in arguments.items():
            try:
                given = encode(value, key).canonical()
            except UnstorableValue as error:
                raise InvalidAnswer(str(error)) from None
            if key not in call.scope or given != encode(call.scope[key], key).canonical():
                changed.add(key)

        void_answers_about(call, step, changed)
        call.scope.update(arguments)

    async def _prepare(self, call: Call) -> Decision:
        """Builds the first messages from the agents' descriptions, the memory and the task."""

        def line(step: Step) -> str:
            arguments = {key: schema_of(hint) for key, hint in self._writable_parameters(call, step).items()}
            return f"- {step.name}: {_description_of(step)} Arguments: {json.dumps(arguments)}"

        known = "\n".join(f"{key}: {shortened(as_text(value), _MAX_SHOWN)}" for key, value in call.scope.items())
        prompt = self._task.render(call) if self._task else known
        task = f"{prompt}\n\nKnown keys: {', '.join(call.scope)}" if self._task else f"The task:\n{known}"
        system, kept = _SYSTEM.format(agents="\n".join(map(line, self.steps))), {}
        if memory := memory_in_use(self._chat_memory, call):
            # Earlier turns are quoted, since as messages they would teach the model to answer instead of picking.
            summary, earlier = await memory._recall(call, self.name, self._model)
            if recalled := f"{summary}\n{transcript(earlier)}".strip():
                task = f"The conversation so far:\n{recalled}\n\nNow:\n{task}"
            kept = {"prompt": printable(prompt)}
        messages = [{"role": "system", "content": printable(system)}, {"role": "user", "content": printable(task)}]
        attached, pinned = await AttachmentSource(None, [self._task] if self._task else []).collect(call)
        return first_decision({"messages": messages, **kept}, attached, pinned)

    async def _remember(self, call: Call, rounds: list[Round], result: Any) -> Any:
        # A run that began without a memory has not kept its prompt.
        if (memory := memory_in_use(self._chat_memory, call)) and "prompt" in rounds[0].memo:
            said = shortened(as_text(result), _MAX_SHOWN) if result is not None else ""
            await memory._add_exchange(call, self.name, prompt_for_memory(rounds[0]), said)
        return result

    async def _decide(self, call: Call, rounds: list[Round]) -> Any:
        if not rounds:
            return await self._prepare(call)
        if "answer" in rounds[-1].memo:
            return await self._remember(call, rounds, rounds[-1].memo["answer"])
        (max_steps, max_repairs), last = self._limits, rounds[-1].memo
        results = [result for round in rounds for _, result in round.results]
        notes = await drop_outdated_answers(call, self, rounds[-1])
        messages = _messages(rounds) + notes
        if last.get("is_done") or (self._continues_at_cap and len(results) >= max_steps):
            if not self._summarises:
                return await self._remember(call, rounds, results[-1] if results else None)
            request = "The work has ended. In plain words, not JSON, sum up its outcome for whoever set the task."
            summary = await self._model.ask(call, [*messages, {"role": "user", "content": request}], streams=True)
            answer = without_reasoning(summary.text)
            # The answer is recorded before the memory gets it, so that the two cannot differ after a crash.
            return Decision({"answer": answer}) if memory_in_use(self._chat_memory, call) else answer
        if last.get("is_over"):
            self._check_cap(call, len(results), max_steps, "max_steps")
        bad_picks = last.get("bad_picks", 0)
        if bad_picks and bad_picks % (max_repairs + 1) == 0 and not call.task.total_failures:
            raise InvalidReply(f"{self.name!r} got no usable pick in {bad_picks} tries. The last: {last['complaint']}")

        reply = await self._model.ask(call, messages)
        said = assistant_message(reply, printable(reply.text) or NOTHING)
        try:
            step, arguments = self._pick(call, reply.text)
            is_at_cap = results and len(results) % max_steps == 0
            if step and is_at_cap and not (last.get("is_over") or last.get("was_renewed")):
                # The model may still say that it is done after its last step, but not begin another.
                return Decision({"messages": notes, "is_over": True})
            if step:
                self._write_arguments(call, step, arguments)
        except InvalidAnswer as error:
            request = printable(f"That cannot be done: {error} Choose again.")
            memo = {
                "messages": [*notes, said, {"role": "user", "content": request}],
                "complaint": printable(str(error)),
            }
            return Decision(
                memo | {"bad_picks": bad_picks + 1, "was_renewed": last.get("is_over") or last.get("was_renewed")}
            )
        if step is None:
            return Decision({"messages": [*notes, said], "is_done": True})
        return Decision({"messages": [*notes, said], "shown": digests_of_answered(call, self, step)}, [(step, None)])

    def _pick(self, call: Call, reply: str) -> tuple[Step | None, dict[str, Any]]:
        pick, by_name = json_in(reply, fits=lambda value: "agent" in value), {step.name: step for step in self.steps}
        name, arguments = str(pick.get("agent")), pick.get("arguments") or {}
        if name.lower() == _DONE:
            return None, {}
        if name not in by_name or not isinstance(arguments, dict):
            raise InvalidAnswer(f'"agent" must be one of {json.dumps([*by_name, _DONE])}, and "arguments" an object.')
        parameters = self._writable_parameters(call, step := by_name[name])
        if unknown := [key for key in arguments if key not in parameters]:
            raise InvalidAnswer(f"You cannot give {name} {unknown[0]!r}. Its arguments are {list(parameters)}.")
        missing = [key for key in step.input_keys if key not in arguments and key not in call.scope]
        if missing and not getattr(step, "optional", False):
            raise InvalidAnswer(f"{name} needs {missing[0]!r}, which is not known yet.")
        return step, {
            key: read_leniently(partial(build, parameters[key]), value, schema_of(parameters[key]))
            for key, value in arguments.items()
        }


def _messages(rounds: list[Round]) -> Messages:
    messages = first_messages(rounds[0])
    for round in rounds[1:]:
        messages += round.memo["messages"]
        said = (
            f"{step.name if step else 'A removed agent'} returned: {shortened(as_text(result), _MAX_SHOWN)}"
            for step, result in round.results
        )
        messages += [{"role": "user", "content": content} for content in said]
    return messages


def supervisor(
    model: Any,
    *agents: StepLike,
    prompt: str | None = None,
    name: str = "supervisor",
    output_key: str | None = None,
    max_steps: int = 10,
    on_exhausted: Literal["fail", "continue"] = "fail",
    result: Literal["last", "summary"] = "last",
    max_repairs: int = 2,
    protect: Names = (),
    memory: ChatMemory | None = None,
    **options: Unpack[CommonOptions],
) -> Agent[..., Any]:
    """Makes a step in which a model picks the next agent and its arguments, until it says that it is done.

    The model sees the agents' names, descriptions and parameters. Its arguments are written to the scope, but never to
    a key that a `human` or `wait_for` step writes, another step's `output_key` or a key in `protect`.

    Args:
        model: A chat client, a function from messages to text, or a function of `scope` or `ctx` that returns either.
        *agents: The steps, or plain functions, that the model can pick. Each needs a name.
        prompt: The task, as a template over the scope. Without it the model is shown the whole scope.
        name: The step's name.
        output_key: The key of the scope under which the result is written.
        max_steps: The most agents that the model may pick.
        on_exhausted: What happens at `max_steps`. With "fail" the run fails, and resuming allows as many more. With
            "continue" the step ends with the result so far.
        result: Whether the result is the "last" agent's, or the model's "summary" of the work.
        max_repairs: How often in a row a bad pick is sent back before the run fails with `InvalidReply`.
        protect: The keys of the scope that the model may not write.
        memory: What it recalls of its tasks and results in earlier runs with the same `conversation_id`. By default it
            neither recalls nor remembers.
        **options: The other options of `agent`, except `transaction`. `retry` and `timeout` apply to each decision.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument is unknown or cannot be used.
        InvalidWorkflow: There are no agents, or one has no name or is named "done".
    """
    check_options(supervisor, options, CommonOptions)
    step = _Supervisor(lambda: None, agents, name=name, output_key=output_key, **options)
    if not agents or any(agent.name is None or agent.name.lower() == _DONE for agent in step.steps):
        raise InvalidWorkflow(f"supervisor() needs agents that have names, other than {_DONE!r}; give them name=")
    step._model, step._protected = ModelSource(model), set(checks.texts("protect", protect))
    if unknown := step._protected.difference(*(_argument_names(each) for each in subtree(step))):
        warn(f"protect= of {name!r} names {sorted(unknown)}, which none of its agents takes; check the spelling")
    step._chat_memory = check_memory(memory)
    step._task = None if prompt is None else Template(f"the prompt of {name!r}", prompt)
    step._limits = checks.count("max_steps", max_steps), checks.count("max_repairs", max_repairs, 0)
    step._summarises = checks.one_of("result", result, "last", "summary") == "summary"
    step._continues_at_cap = checks.one_of("on_exhausted", on_exhausted, "fail", "continue") == "continue"
    return step
