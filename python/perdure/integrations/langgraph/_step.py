"""The step that runs a LangGraph graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from langgraph.pregel import Pregel

from perdure import Agent, InvalidArgument, InvalidWorkflow
from perdure.adapters import Recorder, RunOptions, adapter

from .._steps import check_type, refuse_options, step_name
from ._run import BREAKPOINTS, Graph, GraphRun

_REFUSED = {
    **dict.fromkeys(["interrupt_before", "interrupt_after"], BREAKPOINTS),
    **dict.fromkeys(["durability", "stream_mode", "subgraphs", "version"], "the step sets that itself"),
}


def durable(
    graph: Graph,
    inputs: Sequence[str] | Callable[..., Any],
    *,
    run_options: RunOptions = None,
    answer_types: Mapping[str, Any] | None = None,
    if_changed: Literal["ask", "accept"] = "ask",
    sync: bool = False,
    **options: Any,
) -> Agent[..., Any]:
    """Makes a step of a compiled graph, which is left as it is. A node that has finished does not run again.

    Args:
        graph: The graph, which may come from `create_agent` or `entrypoint`. Its own checkpointer is not used.
        inputs: The graph's input: keys of the scope, which give a dict, or a function of the scope that returns it.
        run_options: Keyword arguments for `graph.astream`, such as `config` or `context`, or a function of the scope
            that returns them. `context` defaults to the workflow's `deps`.
        answer_types: For nodes of the graph, the type of the answer to an interrupt that has no `response_schema`.
        if_changed: With "ask", an interrupted node runs once more before it gets its answer, and a question that has
            changed is asked again. With "accept", the answer counts in any case.
        sync: Whether to run the graph with `stream` on a thread. A graph with sync middleware is run so anyway.
        **options: The options of `perdure.agent`, except `transaction`. `name` defaults to the graph's.

    Returns:
        The step. Its result is the graph's output.

    Raises:
        InvalidArgument: An argument is unknown or cannot be used.
        InvalidWorkflow: The graph has `interrupt_before` or `interrupt_after`.
    """
    check_type(graph, Pregel, "a compiled graph, such as builder.compile()")
    for each in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
        if getattr(each, "interrupt_before_nodes", None) or getattr(each, "interrupt_after_nodes", None):
            raise InvalidWorkflow(f"the graph cannot have interrupt_before or interrupt_after: {BREAKPOINTS}")
    if unknown := [name for name in answer_types or () if name not in graph.nodes]:
        nodes = ", ".join(name for name in graph.nodes if not name.startswith("__"))
        raise InvalidArgument(f"answer_types= names {unknown[0]!r}, but the graph's nodes are {nodes}")
    if if_changed not in ("ask", "accept"):
        raise InvalidArgument(f"if_changed must be 'ask' or 'accept', not {if_changed!r}")

    async def run(recorder: Recorder, first_input: Any, given: dict[str, Any]) -> Any:
        refuse_options(given, _REFUSED)
        return await GraphRun(recorder, graph, given, answer_types or {}, sync).finish(first_input, if_changed == "ask")

    keys = [inputs] if isinstance(inputs, str) else inputs
    options["name"] = options.get("name") or step_name(graph.name)
    return adapter(run, keys, run_options=run_options, **options)
