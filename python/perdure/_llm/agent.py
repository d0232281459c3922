"""`LlmAgent`, a step that asks a model and calls tools.

Its first round prepares the messages. Each later round is one model call, whose reply is a request for tools, a reply
that is sent back for repair, or the answer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

from .._base import checks
from .._base.checks import Names, text
from .._base.errors import InvalidAnswer, InvalidArgument, InvalidReply, InvalidWorkflow, WriteConflict
from .._base.escaping import printable
from .._base.public import public
from .._calls.call import Call
from .._calls.callback import Callback
from .._calls.template import Template
from .._models.provider_data import for_memory
from .._planners.rounds import Decision, PlannerBase, Round
from .._runtime.workflow import Workflow
from .._steps.options import CommonOptions, Unpack, check_options
from .._steps.step import StepLike
from .._steps.tools import Approval, Tool, as_tool
from . import grounding
from .asking import NOTHING, Messages, ModelSource, assistant_message
from .attachments import AttachmentSource, first_decision, first_messages, prompt_for_memory
from .fingerprinting import agent_fingerprint, record_if_changed
from .memory import ChatMemory, check_memory, memory_in_use
from .parsing import OutputFormat
from .queries import OWN_RETRIEVER, QuerySources, queries_in
from .reasoning import without_reasoning
from .tool_calls import ToolsByName, decide_tool_calls, overwritten_keys, result_messages

_DEFAULT_MEMORY = ChatMemory()


@public
class LlmAgent(PlannerBase):
    """A step that asks a model and calls tools. Each model call and each tool call is recorded.

    Its inputs are the keys in its templates and in `attachments`.

    Args:
        name: The step's name.
        model: A chat client, a function from messages to text, or a function of `scope` or `ctx` that returns either.
        prompt: The user message, as a template over the scope, such as "Classify: {ticket}".
        system: The system message, also a template.
        output_key: The key of the scope under which the output is written.
        output_type: The type that is read from the reply: a dataclass, pydantic model, enum, `Literal` or plain type.
        tools: The tools that the model may call: typed functions, `Tool`s or `McpTools`.
        parallel_tools: Whether the tool calls of one reply run at once, with their approvals open together.
        attachments: The `Attachment`s that go with the prompt: keys of the scope, or a function that returns them and
            whose parameters are read from the scope. The default is those that the templates show.
        retriever: A `SqlRetriever`, or any object with `retrieve(question)`. Its result fills `{context}` in the
            templates, or else follows the prompt.
        question: A template for the retriever's question. The default is the prompt.
        params: A function that returns the retriever's `params`. Its own parameters are read from the scope.
        validate: A function that gets the output, and further parameters from the scope. To refuse the output, it
            returns False or a complaint, or raises `ValueError`.
        max_repairs: How many refused replies are sent back before the run fails with `InvalidReply`.
        max_rounds: How many replies may ask for tools before the run fails with `RoundsExhausted`.
        memory: What it recalls of earlier runs with the same `conversation_id`. With None it neither recalls nor
            remembers.
        context_from: The names of steps whose work is summarised for the model, at the cost of a model call. That is
            their work in this run, and what they remember of the conversation's earlier runs.
        **options: The other options of `agent`, except `transaction`. `retry`, `timeout` and `limits` apply to each
            model call.

    Raises:
        InvalidArgument: An argument is unknown or cannot be used.
        InvalidWorkflow: A template or a tool is not valid.
    """

    _kind = "llm_agent"
    _can_wait_on_loop = True

    def __init__(
        self,
        name: str,
        model: Any,
        prompt: str,
        *,
        system: str | None = None,
        output_key: str | None = None,
        output_type: Any = str,
        tools: Iterable[Any] = (),
        parallel_tools: bool = False,
        attachments: Names | Callable[..., Any] = None,
        retriever: Any = None,
        question: str | None = None,
        params: Callable[..., Any] | None = None,
        validate: Callable[..., Any] | None = None,
        max_repairs: int = 2,
        max_rounds: int = 10,
        memory: ChatMemory | None = _DEFAULT_MEMORY,
        context_from: Names = (),
        **options: Unpack[CommonOptions],
    ) -> None:
        check_options(LlmAgent.__init__, options, CommonOptions)
        self._tools: list[Tool] = [as_tool(each) for each in tools]
        super().__init__(lambda: None, self._tools, name=text("name", name), output_key=output_key, **options)
        if retriever is not None and not callable(getattr(retriever, "retrieve", None)):
            raise InvalidArgument(
                f"retriever= needs a retrieve(question) method, which {type(retriever).__name__} lacks"
            )
        if retriever is None and (question is not None or params is not None):
            raise InvalidArgument("question= and params= are for a retriever; give retriever= too")
        self._model, self._retriever, self._chat_memory = ModelSource(model), retriever, check_memory(memory)
        self._sources = QuerySources(retriever, self._tools)
        self._prompt = Template(f"the prompt of {name!r}", text("prompt", prompt))
        self._system = Template(f"the system message of {name!r}", system or "")
        self._question = self._prompt if question is None else Template(f"the question of {name!r}", question)
        self._attachments = AttachmentSource(attachments, [self._system, self._prompt])
        self._has_parallel_tools = checks.flag("parallel_tools", parallel_tools)
        self._params = None if params is None else Callback("params=", params, offers_scope=True)
        self._validate = None if validate is None else Callback("validate=", validate, offers_scope=True)
        self._format, self._types = OutputFormat(output_type), [output_type]
        self._max_repairs = checks.count("max_repairs", max_repairs, 0)
        self._max_rounds = checks.count("max_rounds", max_rounds)
        self._context_from = checks.texts("context_from", context_from)
        self._make_fingerprint = partial(
            agent_fingerprint, prompt, system or "", question or "", self._format.schema, model, self._tools
        )
        # Limits count the rounds that may call the model.
        self._settings["unlimited_rounds"] = {
            "first": retriever is None and not self._context_from,
            "after_key": "answer",
        }

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        approval: Approval | None = None,
        meanwhile: StepLike | None = None,
    ) -> Tool:
        """Makes a tool that runs this agent in a child run, with the keys of its templates as the arguments.

        A question inside it, such as a tool's approval, pauses the caller.

        Args:
            name: The tool's name. The default is the agent's.
            description: What the model is told about the tool. The default is the agent's `description`.
            approval: Whether a person is asked before each call, as in `tool`.
            meanwhile: A step that runs while an approval is open, as in `human`.

        Returns:
            The tool, for another `LlmAgent`'s `tools=`.

        Raises:
            InvalidArgument: An argument cannot be used.
        """
        return Workflow(self.name, self).as_tool(
            name, description or self.description, approval=approval, meanwhile=meanwhile
        )

    @property
    def input_keys(self) -> list[str]:
        """The keys of the scope that its templates and `attachments` name."""
        keys = dict.fromkeys(
            [*self._system.keys, *self._prompt.keys, *self._question.keys, *self._attachments.input_keys]
        )
        return [key for key in keys if key != "context" or self._retriever is None]

    @cached_property
    def _fingerprint(self) -> bytes:
        """It is made on first use, since a tool's annotations may name classes that are defined later."""
        return self._make_fingerprint()

    async def _decide(self, call: Call, rounds: list[Round]) -> Any:
        if not rounds:
            return await self._prepare(call)
        if "answer" in rounds[-1].memo:
            return await self._remember(call, rounds)
        self._check_last_round(call, rounds)
        tools = await self._tools_by_name(call)
        specs = [spec for _, spec in tools.values()]
        # No output schema is sent along with tools, because some servers would force it on a tool call too.
        schema = None if specs else self._format.api_schema
        reply = await self._model.ask(call, _messages(rounds), tools=specs, schema=schema, streams=True)
        if reply.tool_calls:
            decision = decide_tool_calls(call, reply, tools, self._has_parallel_tools)
            self._sources.add_history(decision.picks, rounds)
            return decision
        try:
            output = await self._validated_output(call, reply.text)
        except InvalidAnswer as error:
            said = assistant_message(reply, reply.text.strip() or NOTHING)
            request = {"role": "user", "content": printable(f"That reply cannot be used: {error}\nReply again.")}
            return Decision({"messages": [said, request], "complaint": str(error)})
        await record_if_changed(call, self._fingerprint, rounds[0].memo.get("fingerprint"))
        if not memory_in_use(self._chat_memory, call):
            return output
        # The answer is recorded before the memory gets it, so that the two cannot differ after a crash.
        kept = for_memory(reply.provider_data)
        return Decision({"answer": reply.text} | ({"provider_data": kept} if kept else {}))

    async def _prepare(self, call: Call) -> Decision:
        """Builds the first messages from the templates, the retriever, the memory and other steps' work."""
        blank = {} if self._retriever is None else {"context": ""}
        prompt, memory = self._prompt.render(call, **blank), memory_in_use(self._chat_memory, call)
        attached, pinned = await self._attachments.collect(call, **blank)
        queries = await memory._earlier_queries(call, self.name) if memory and self._sources else []
        given: dict[str, str] = {}
        retrieved: dict[str, Any] = {}
        if self._retriever is not None:
            params = await self._params(call) if self._params else None
            question = self._question.render(call, **blank).strip()
            history = self._sources.history_for(OWN_RETRIEVER, queries)
            given["context"], retrieved = await grounding.retrieve(call, self._retriever, question, params, history)
        system, user = self._system.render(call, **given), self._prompt.render(call, **given)
        if given and "context" not in self._system.keys + self._prompt.keys:
            user += f"\n\nContext:\n{given['context']}"

        summary, earlier = await memory._recall(call, self.name, self._model) if memory else ("", [])
        if unknown := set(self._context_from) - {step.name for step in call.workflow.steps}:
            raise InvalidWorkflow(f"context_from= of {self.name!r} names {sorted(unknown)}, which the workflow lacks")
        others = await grounding.summary_of_others(call, self._model, self._context_from) if self._context_from else ""
        parts = [system, summary and f"The conversation so far: {summary}", others and f"Other agents' work: {others}"]
        system = "\n\n".join(filter(None, [*parts, self._format.instruction]))
        messages = [{"role": "system", "content": printable(system)}] * bool(system)
        messages += [*earlier, {"role": "user", "content": printable(user)}]
        memo = {"messages": messages, "prompt": printable(prompt), "sql": None, **retrieved}
        memo["fingerprint"] = self._fingerprint
        if for_tools := self._sources.for_tools(queries):
            memo["earlier_queries"] = for_tools
        return first_decision(memo, attached, pinned)

    def _check_last_round(self, call: Call, rounds: list[Round]) -> None:
        """Raises each of these errors once, so that resuming goes on."""
        if (keys := overwritten_keys(rounds[-1])) and not call.task.total_failures:
            raise WriteConflict(
                f"parallel tool calls of {self.name!r} have each written {keys[0]!r}. All of them are recorded, and "
                "resuming keeps the later call's value; use ctx.scope.append, or parallel_tools=False"
            )
        if complaint := rounds[-1].memo.get("complaint"):
            rejected = sum("complaint" in round.memo for round in rounds)
            if rejected % (self._max_repairs + 1) == 0 and not call.task.total_failures:
                raise InvalidReply(f"{self.name!r} got no usable reply in {rejected} tries. The last: {complaint}")
        else:
            used = sum("calls" in round.memo for round in rounds)
            self._check_cap(call, used, self._max_rounds, "max_rounds", earlier_errors=1 if keys else 0)

    async def _tools_by_name(self, call: Call) -> ToolsByName:
        found = [(spec["name"], (step, spec)) for step in self._tools for spec in await step._specs(call)]
        if len(dict(found)) < len(found):
            raise InvalidWorkflow(f"two tools of {self.name!r} have the same name: {sorted(name for name, _ in found)}")
        return dict(found)

    async def _validated_output(self, call: Call, reply: str) -> Any:
        output = self._format.read(reply)
        try:
            verdict = await _call_validator(call, self._validate, output) if self._validate else None
        except ValueError as error:
            raise InvalidAnswer(str(error) or "It is not acceptable.") from None
        if verdict is False or (isinstance(verdict, str) and verdict and verdict is not output):
            raise InvalidAnswer(verdict or "It is not acceptable.")
        return output

    async def _remember(self, call: Call, rounds: list[Round]) -> Any:
        last = rounds[-1].memo
        if memory := memory_in_use(self._chat_memory, call):  # A fork from here has no conversation.
            prompt, said = prompt_for_memory(rounds[0]), printable(without_reasoning(last["answer"])).strip()
            await memory._add_exchange(call, self.name, prompt, said, last.get("provider_data"), queries_in(rounds))
        return self._format.read(last["answer"])


async def _call_validator(call: Call, validate: Callback, output: Any) -> Any:
    """Calls `validate=`. Its first parameter gets the output, and the others are read from the scope."""
    names = [parameter.name for parameter, is_context in validate.parameters if not is_context]
    if not names:
        return await validate.about(call, output)
    args, kwargs = validate.bind(call, {names[0]: output})
    return await call.invoke(validate.function, *args, **kwargs)


def _messages(rounds: list[Round]) -> Messages:
    later = (message for round in rounds[1:] for message in (*round.memo["messages"], *result_messages(round)))
    return [*first_messages(rounds[0]), *later]
