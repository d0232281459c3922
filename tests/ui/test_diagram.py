import re
from xml.etree import ElementTree

from perdure import Workflow, agent, child, first, for_each, human, loop, parallel, switch, wait_for, when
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
    outline = run._state.outline()
    picture = ElementTree.fromstring(svg(outline, statuses_of(store.get(run.id)._state)))
    titles = {title.text for title in picture.findall(".//{*}title")}
    assert {'<a>" : completed', "unreached", "c: completed", "d: skipped", "inner/ok: waiting"} <= titles
    chart = mermaid(outline)
    assert '["#60;a#62;#34; "]' in chart and '-.->|"again"|' in chart and '-->|"otherwise"|' in chart


def titles_of(run):
    picture = ElementTree.fromstring(svg(run._past.outline(), statuses_of(run._past)))
    return {title.text for title in picture.findall(".//{*}title")}


def test_a_race_is_drawn_like_a_fork_and_a_child_as_one_step():
    def drawn(fork):
        return Workflow("w", fork(step("a"), child(Workflow("kid", step("hidden"))), name="f"), step("z"))

    race, fork = drawn(first), drawn(parallel)
    assert race.to_mermaid() == fork.to_mermaid().replace("parallel", "first")
    assert '[["child run: kid"]]' in race.to_mermaid() and "hidden" not in race.to_mermaid()
    assert re.findall('<path d="[^"]*"', race._repr_html_()) == re.findall('<path d="[^"]*"', fork._repr_html_())


def test_a_question_that_has_lost_a_race_no_longer_waits(store):
    race = first(human("ok", prompt="?"), wait_for("paid", output_key="payment"), name="race")
    gate = child(Workflow("kid", human("sure", prompt="?")))
    workflow = Workflow("w", for_each("items", race), gate, store=store)
    assert {"race: unfinished", "ok: waiting", "payment: waiting", "kid"} <= titles_of(
        workflow.run({"items": [1, 2]}, run_id="r")
    )
    store.send("r", "paid")
    assert "ok: waiting" in titles_of(workflow.resume("r"))
    store.send("r", "paid")
    assert {"race: completed", "ok: skipped", "payment: completed", "kid: waiting"} <= titles_of(workflow.resume("r"))


def test_a_notebook_shows_waits_family_and_cancellation(store):
    kid = Workflow("kid", wait_for("<paid>", output_key="payment", timeout=600))
    parent = Workflow("w", child(kid, run_id="<K>"), store=store).run(run_id="<P>")._repr_html_()
    assert "child run &lt;K&gt;" in parent and "<h4>Children</h4>" in parent
    inner = store.get("<K>")._repr_html_()
    assert "Child of run <code>&lt;P&gt;" in inner and "event &lt;paid&gt;" in inner
    assert "by Ada: &lt;why&gt;" in store.cancel("<P>", by="Ada", reason="<why>")._repr_html_()
