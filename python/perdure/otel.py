"""OpenTelemetry spans for runs, steps, tools and model calls. It needs `pip install 'perdure[otel]'`."""

from __future__ import annotations

import json
import threading
import time
from typing import Any

from opentelemetry import context, trace

from ._base.checks import flag
from ._calls.call import current_call
from ._runs.events import Event
from ._steps.tools import Tool
from ._text import as_text, shortened

__all__ = ["TracingListener"]

_STEP_ENDS = ("completed", "skipped", "failed", "asked")


class TracingListener:
    """A listener that makes OpenTelemetry spans. Give it to a workflow in `listeners=`.

    All the spans of one run share a trace, across resumes and processes.

    Args:
        tracer_provider: The provider that makes the spans. By default it is OpenTelemetry's global one.
        capture_content: Whether spans include prompts, results and the texts of errors.
    """

    # A step's span needs the run's span, so this listener gets the whole run's events even on a nested workflow.
    _hears_whole_run = True

    def __init__(self, tracer_provider: trace.TracerProvider | None = None, *, capture_content: bool = False) -> None:
        self._tracer = trace.get_tracer("perdure", tracer_provider=tracer_provider)
        self._provider, self._captures = tracer_provider, flag("capture_content", capture_content)
        # The open spans are kept by trace id and then by path. The run's own span has the empty path.
        self._open: dict[str, dict[str, trace.Span]] = {}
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
        with self._lock:
            if event.kind == "run_started":
                self._start_run(event)
            elif (spans := self._open.get(event.trace_id)) is None:
                return
            elif event.kind == "run_ended":
                spans[""].set_attribute("perdure.run.status", str(event.data.status))
                self._fail(spans[""], event.data.error)
                self._close(event.trace_id)
            elif event.kind == "started":
                self._start_step(event, spans)
            elif event.kind == "model_call":
                self._model_call(event.data, spans.get(event.path, spans[""]))
            elif event.kind in _STEP_ENDS and event.path:
                self._end_step(event, spans)

    def _close(self, trace_id: str) -> None:
        for span in reversed(self._open.pop(trace_id, {}).values()):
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
        self._open[event.trace_id] = {"": span}

    def _span(
        self, operation: str, name: str, parent: trace.Span, attributes: dict[str, Any], **options: Any
    ) -> trace.Span:
        attributes = {"gen_ai.operation.name": operation} | {key: value for key, value in attributes.items() if value}
        return self._tracer.start_span(
            f"{operation} {name}", trace.set_span_in_context(parent), attributes=attributes, **options
        )

    def _start_step(self, event: Event, spans: dict[str, trace.Span]) -> None:
        call = current_call.get()
        assert call
        if event.path not in spans:
            name, is_tool = str(call.step.name), isinstance(call.step, Tool)
            agent = event.path.rpartition("/")[0]
            parent = next((span for path, span in spans.items() if path.partition("[")[0] == agent), spans[""])
            attributes = {"gen_ai.tool.name" if is_tool else "gen_ai.agent.name": name, "perdure.step.path": event.path}
            attributes |= {"gen_ai.conversation.id": call.conversation_id or ""}
            spans[event.path] = self._span("execute_tool" if is_tool else "invoke_agent", name, parent, attributes)
            spans[event.path].set_attributes(
                {"perdure.step.attempt": event.attempt, "perdure.step.is_repeat": event.is_repeat}
            )
        # The span needs no detaching, since the step's call has its own context variables, which end with it.
        context.attach(trace.set_span_in_context(spans[event.path]))

    def _end_step(self, event: Event, spans: dict[str, trace.Span]) -> None:
        record = event.data
        is_round = record.kind in ("planner", "llm_agent") and event.path not in spans and "[" in event.path
        if span := spans.pop(event.path.rpartition("[")[0] if is_round else event.path, None):
            span.set_attribute("perdure.step.status", event.kind)
            if self._captures and event.kind == "completed":
                span.set_attribute("perdure.step.result", shortened(as_text(record.result), 10_000))
            self._fail(span, record.error)
            span.end()

    def _fail(self, span: trace.Span, error: Any) -> None:
        if error:
            span.set_attribute("error.type", error.type)
            span.set_status(trace.StatusCode.ERROR, error.message if self._captures else None)

    def _model_call(self, call: Any, parent: trace.Span) -> None:
        attributes = {
            "gen_ai.provider.name": call.provider,
            "gen_ai.request.model": call.model,
            "gen_ai.response.model": call.reply.model,
            "gen_ai.usage.input_tokens": call.reply.usage.input_tokens,
            "gen_ai.usage.output_tokens": call.reply.usage.output_tokens,
        }
        if self._captures:
            attributes["gen_ai.input.messages"] = _messages(call.messages)
            attributes["gen_ai.output.messages"] = _messages([{"role": "assistant", "content": call.reply.text}])
        began = time.time_ns() - int(call.seconds * 1e9)
        self._span("chat", call.model, parent, attributes, kind=trace.SpanKind.CLIENT, start_time=began).end()


def _messages(messages: list[dict[str, Any]]) -> str:
    return json.dumps([{"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in messages])
