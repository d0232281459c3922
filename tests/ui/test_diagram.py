from xml.etree import ElementTree

from perdure import Workflow, agent, for_each, human, loop, parallel, switch, when
from perdure._runs.views.diagram import mermaid, statuses_of, svg


def step(name):
    return agent(name=name)(lambda: 1)


def test_every_step_is_drawn_with_its_status(store):
    workflow = Workflow(
        "w",
        when(lambda: True, step('<a>"\x01')),
        switch("key", {"x": step("b")}, default=step("unreached")),
        parallel(loop(step("c"), max_iterations=2), agent(name="d", optional=True)(lambda absent: 1)),
        for_each("items", Workflow("inner", human("ok", prompt="?"))),
        store=store,
    )
    run = workflow.run({"key": "x", "items": [1, 2]})
    run.pending[-1].complete(True)
    outline = run._snapshot.outline()
    picture = ElementTree.fromstring(svg(outline, statuses_of(store.get(run.id)._snapshot)))
    titles = {title.text for title in picture.findall(".//{*}title")}
    assert {'<a>" : completed', "unreached", "c: completed", "d: skipped", "inner/ok: waiting"} <= titles
    chart = mermaid(outline)
    assert '["#60;a#62;#34; "]' in chart and '-.->|"again"|' in chart and '-->|"otherwise"|' in chart
