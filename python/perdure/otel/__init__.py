"""OpenTelemetry spans for runs, steps, tools and model calls. It needs `pip install 'perdure[otel]'`."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from functools import cached_property
from typing import Any

from opentelemetry import context, trace

from .._base.checks import flag
from .._base.error_info import ErrorInfo
from .._calls.call import current_call
from .._models import ModelCall, ToolCall
from .._runs.events import Event
from .._runs.records import MEANWHILE_KINDS
from .._runs.views.races import Races
from .._steps.program import Program
from .._steps.step import Step
from .._steps.tools import Tool
from .._text import as_text, shortened
from . import _attributes

__all__ = ["TracingListener"]

_STEP_ENDS = ("completed", "skipped", "failed", "asked")


class _OpenRun:
    def __init__(self, span: trace.Span) -> None:
        #: The open spans by path. The run's own span has the empty path.
        self.spans = {"": span}
        self.conversation_id: str | None = None
        #: The paths of the open spans that are tools'.
        self.tools: set[str] = set()
        #: The model calls under way, each with its step's path and its start. One that times out reports no end.
        self.model_calls: list[tuple[str, ModelCall, float]] = []
        #: The run's program. It is known once a step has started.
        self.program: Program | None = None

    @cached_property
    def races(self) -> Races:
        assert self.program
        return Races(self.program.plan.outline())


class TracingListener:
    """A listener that makes OpenTelemetry spans. Give it to a workflow in `listeners=`.

    All the spans of one run share a trace, across resumes and processes.

    Args:
        tracer_provider: The provider that makes the spans. By default it is OpenTelemetry's global one.
        capture_content: Whether spans include prompts, results and the texts of errors.
    """

    # A step's span needs the run's span, so this listener gets the whole run's events even on a nested workflow.
    _hears_whole_run = True
    # It also gets the private events of `Call.tell_tracers`.
    _is_tracer = True

    def __init__(self, tracer_provider: trace.TracerProvider | None = None, *, capture_content: bool = False) -> None:
        self._tracer = trace.get_tracer("perdure", tracer_provider=tracer_provider)
        self._provider, self._captures = tracer_provider, flag("capture_content", capture_content)
        self._open: dict[str, _OpenRun] = {}
        self._lock = threading.Lock()

    def __eq__(self, other: object) -> bool:
        """Equal listeners would make the same spans, so a workflow and one nested in it share one."""
        if not isinstance(other, TracingListener) or type(other) is not type(self):
            return NotImplemented
        return (self._provider, self._captures) == (other._provider, other._captures)

    def __hash__(self) -> int:
        return hash((id(self._provider), self._captures))

    def __call__(self, event: Event) -> None:
        """Starts or ends the span that an event belongs to.

        Args:
            event: What happened in the run.
        """
        kind: str = event.kind
        with self._lock:
            if kind == "run_started":
                self._start_run(event)
            elif (run := self._open.get(event.trace_id)) is None:
                return
            elif kind == "run_ended":
                run.spans[""].set_attribute("perdure.run.status", str(event.data.status))
                if event.data.parent:
                    run.spans[""].set_attribute("perdure.run.parent_id", event.data.parent)
                self._fail(run.spans[""], event.data.error)
                self._close(event.trace_id)
            elif kind in ("started", "continued"):
                self._start_step(event, run)
            elif kind == "model_started":
                run.model_calls.append((event.path, event.data, time.monotonic()))
            elif kind == "model_call":
                self._end_model_call(run, event.path, event.data, None)
            elif kind == "model_failed":
                self._end_model_call(run, event.path, *event.data)
            elif kind in ("tool_refused", "tool_called"):
                self._add_tool_call(run, event.path, *event.data)
            elif kind == "tool_failed" and event.path in run.spans:
                self._fail(run.spans[event.path], event.data)
            elif kind == "decided" and event.data.kind == "first":
                self._end_race(event, run)
            elif kind in ("answered", "expired"):
                self._end_meanwhile(event, run)
            elif kind in _STEP_ENDS and event.path:
                self._end_step(event, run)

    def _close(self, trace_id: str) -> None:
        if run := self._open.pop(trace_id, None):
            self._drop_model_calls(run, None, ErrorInfo("ContextRevoked", "the run was stopped"))
            for span in reversed(run.spans.values()):
                span.end()

    def _start_run(self, event: Event) -> None:
        self._close(event.trace_id)
        # Each start or resume gets the same parent span. It is never exported, so no process has to keep it open.
        ids = int(event.trace_id, 16), int(event.trace_id[16:], 16)
        root = trace.NonRecordingSpan(trace.SpanContext(*ids, True, trace.TraceFlags(trace.TraceFlags.SAMPLED)))
        caller = trace.get_current_span().get_span_context()
        attributes = {"gen_ai.workflow.name": event.workflow, "perdure.run.id": event.run_id}
        span = self._span(
            "invoke_workflow", event.workflow, root, attributes, links=[trace.Link(caller)] * caller.is_valid
        )
        self._open[event.trace_id] = _OpenRun(span)

    def _span(
        self, operation: str, name: str, parent: trace.Span, attributes: dict[str, Any], **options: Any
    ) -> trace.Span:
        attributes = {"gen_ai.operation.name": operation} | {key: value for key, value in attributes.items() if value}
        return self._tracer.start_span(
            f"{operation} {name}", trace.set_span_in_context(parent), attributes=attributes, **options
        )

    def _start_step(self, event: Event, run: _OpenRun) -> None:
        call = current_call.get()
        assert call and isinstance(call.workflow, Program) and isinstance(call.step, Step)
        run.conversation_id, run.program = call.conversation_id, call.workflow
        if event.path not in run.spans:
            if isinstance(call.step, Tool) and call.task.argument is not None:
                own = _attributes.of_tool_call(call.step, call.decode(call.task.argument), self._captures)
                # A run that resumes at a tool has not started the tool's agent.
                agent = _agent_of(event.path)
                parent = run.spans.get(agent) or self._start_agent(
                    run, agent, agent.partition("[")[0].rpartition("/")[2]
                )
                span = self._span("execute_tool", own["gen_ai.tool.name"], parent, own | _of_step(run, event.path))
                run.spans[event.path] = span
                run.tools.add(event.path)
            elif call.step._kind == "child":
                span = self._start_child(run, event.path, str(call.step.name))
            else:
                span = self._start_agent(run, event.path, str(call.step.name))
            span.set_attributes({"perdure.step.attempt": event.attempt, "perdure.step.is_repeat": event.is_repeat})
        # The span needs no detaching, since the step's call has its own context variables, which end with it.
        context.attach(trace.set_span_in_context(run.spans[event.path]))

    def _start_agent(self, run: _OpenRun, path: str, name: str) -> trace.Span:
        attributes = {"gen_ai.agent.name": name} | _of_step(run, path)
        span = run.spans[path] = self._span("invoke_agent", name, run.spans[""], attributes)
        return span

    def _start_child(self, run: _OpenRun, path: str, name: str) -> trace.Span:
        """Starts the span of the step that waits for a child. The child's own spans are in the child's trace."""
        span = self._span("invoke_workflow", name, run.spans[""], _of_step(run, path), kind=trace.SpanKind.CLIENT)
        run.spans[path] = span
        return span

    def _end_race(self, event: Event, run: _OpenRun) -> None:
        """Ends the spans of the branches that have lost, since their steps report no end."""
        attributes = {"perdure.step.path": event.path, "perdure.race.winner": event.data.detail}
        run.spans[""].add_event("perdure.race.decided", attributes)
        indices = "".join(event.path.partition("[")[1:])
        begun = [path for path in run.spans if path and indices in path] if run.program else []
        lost = [path for path in begun if event.path in run.races.around(path)]
        self._cancel_steps(run, lost, "another branch has won the race")

    def _end_meanwhile(self, event: Event, run: _OpenRun) -> None:
        """Ends the spans of the steps that ran while the question was open."""
        if event.data.kind in MEANWHILE_KINDS:
            name, bracket, indices = event.path.partition("[")
            inside = (path for path in run.spans if path.startswith(f"{name}/"))
            stopped = [path for path in inside if path[path.find("[") :].startswith(bracket + indices)]
            self._cancel_steps(run, stopped, "the question has closed")

    def _cancel_steps(self, run: _OpenRun, paths: list[str], reason: str) -> None:
        for path in reversed(paths):
            self._drop_model_calls(run, path, ErrorInfo("ContextRevoked", reason))
            run.tools.discard(path)
            span = run.spans.pop(path)
            span.set_attribute("perdure.step.status", "cancelled")
            span.end()

    def _add_tool_call(
        self, run: _OpenRun, path: str, asked: ToolCall, error: ErrorInfo | None, result: Any = None, seconds: float = 0
    ) -> None:
        """Makes the span of a call that is no step: another library has made it, or it was refused."""
        attributes = _attributes.of_call_without_step(asked, self._captures) | _of_step(run, path)
        if self._captures and not error:
            attributes["gen_ai.tool.call.result"] = shortened(as_text(result), 10_000)
        parent, began = run.spans.get(path, run.spans[""]), time.time_ns() - int(seconds * 1e9)
        span = self._span("execute_tool", asked.name, parent, attributes, start_time=began)
        self._fail(span, error)
        span.end()

    def _end_step(self, event: Event, run: _OpenRun) -> None:
        record = event.data
        is_round = record.kind in ("planner", "llm_agent") and event.path not in run.spans and "[" in event.path
        path = event.path.rpartition("[")[0] if is_round else event.path
        if record.error:
            self._drop_model_calls(run, path, record.error)
        # Under a worker, a child ends after its parent was put aside, and the span that started it has been closed.
        if record.kind == "child" and event.kind in ("completed", "failed") and path not in run.spans:
            self._start_child(run, path, record.name)
        if span := run.spans.pop(path, None):
            span.set_attribute("perdure.step.status", event.kind)
            if self._captures and event.kind == "completed":
                names = ["perdure.step.result", *["gen_ai.tool.call.result"] * (path in run.tools)]
                span.set_attributes(dict.fromkeys(names, shortened(as_text(record.result), 10_000)))
            run.tools.discard(path)
            self._fail(span, record.error)
            span.end()

    def _fail(self, span: trace.Span, error: ErrorInfo | None) -> None:
        if error:
            span.set_attribute("error.type", error.type)
            span.set_status(trace.StatusCode.ERROR, error.message if self._captures else None)

    def _end_model_call(self, run: _OpenRun, path: str, call: ModelCall, error: ErrorInfo | None) -> None:
        # The events of one call share its list of messages.
        run.model_calls = [entry for entry in run.model_calls if entry[1].messages is not call.messages]
        attributes = _attributes.of_model_call(call, error.type if error else None, self._captures)
        attributes["gen_ai.conversation.id"] = run.conversation_id
        parent, began = run.spans.get(path, run.spans[""]), time.time_ns() - int(call.seconds * 1e9)
        span = self._span("chat", call.model, parent, attributes, kind=trace.SpanKind.CLIENT, start_time=began)
        self._fail(span, error)
        span.end()

    def _drop_model_calls(self, run: _OpenRun, path: str | None, error: ErrorInfo) -> None:
        """Ends the calls of one step, or of all, as failed."""
        for step, call, began in [entry for entry in run.model_calls if path in (None, entry[0])]:
            self._end_model_call(run, step, replace(call, seconds=time.monotonic() - began), error)


def _of_step(run: _OpenRun, path: str) -> dict[str, Any]:
    return {"perdure.step.path": path, "gen_ai.conversation.id": run.conversation_id}


def _agent_of(tool_path: str) -> str:
    """The path of a tool's agent. That of `clerk/refund[2][0]` is `clerk[2]`."""
    name, bracket, indices = tool_path.rpartition("[")[0].partition("[")
    return name.rpartition("/")[0] + bracket + indices
