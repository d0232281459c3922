import json

import pytest

from perdure import (
    InvalidWorkflow,
    MemoryStore,
    PendingResponse,
    Retry,
    RunFailed,
    SqlRetriever,
    Workflow,
    agent,
    for_each,
    human,
    sequence,
    supervisor,
)
from perdure.testing import ScriptedModel
from support.repeats import check_nothing_recorded_repeats
from support.scripted import told


def pick(name, **arguments):
    return json.dumps({"agent": name, "arguments": arguments})


DONE = pick("done")
gate = human("ok", prompt="Pay {amount}?", answer_type=bool)
quote = agent(lambda item: len(item), name="quote", output_key="amount")
note = agent(lambda amount: amount, name="note")
pay = agent(lambda amount, ok: f"paid {amount}" if ok else "refused", name="pay")
echo = agent(lambda text: text, name="echo")


def finish(*steps, inputs=None):
    """Says yes to every question."""
    workflow = Workflow("w", *steps, store=MemoryStore())
    run = workflow.run(inputs)
    while run.pending:
        run.pending[0].complete(True)
        run = workflow.resume(run.id)
    return run


def test_no_crash_repeats_a_recorded_pick_or_step():
    script = ["hm", pick("quote", item="lamp"), pick("ok"), pick("pay"), DONE, "Paid."]

    def build(calls):
        def model(messages):
            calls.append(len(messages))
            return script[sum(message["role"] == "assistant" for message in messages)]

        quote = agent(lambda item: calls.append("quote") or 4, name="quote", output_key="amount")
        pay = agent(lambda amount, ok: calls.append("pay"), name="pay")
        return Workflow("w", supervisor(model, quote, gate, pay, result="summary"))

    assert len(check_nothing_recorded_repeats(build, {}, answers={"ok": True})) == len(script) + 2


@pytest.mark.parametrize(
    "bad",
    [
        "",
        "echo",
        "{}",
        pick("nobody"),
        pick("echo"),
        pick("echo", text="a", other=1),
        '{"agent":"echo","arguments":[1]}',
    ],
)
def test_a_bad_pick_is_asked_again_and_writes_nothing(bad):
    model = ScriptedModel(bad, pick("echo", text="hi"), DONE)
    run = finish(supervisor(model, echo))
    assert (run.output, dict(run.scope)) == ("hi", {"text": "hi"}) and "Choose again" in told(model)


@pytest.mark.parametrize("retry", [None, Retry(backoff=0)])
@pytest.mark.parametrize(
    ("script", "error"), [(["?"] * 3, "no usable pick"), ([pick("echo", text="a")] * 3, "max_steps=2")]
)
def test_a_cap_fails_the_run_and_resuming_grants_more(store, script, error, retry):
    model = ScriptedModel(*script, pick("echo", text="b"), DONE)
    workflow = Workflow("w", supervisor(model, echo, max_steps=2, retry=retry), store=store)
    with pytest.raises(RunFailed, match=error):
        workflow.run(run_id="r")
    assert workflow.resume("r").output == "b"


@pytest.mark.parametrize(("result", "output"), [("last", "a"), ("summary", "In short.")])
def test_it_can_end_at_the_cap(result, output):
    model = ScriptedModel(pick("echo", text="a"), "In short.")
    assert finish(supervisor(model, echo, max_steps=1, on_exhausted="continue", result=result)).output == output


def test_it_cannot_write_a_gates_key_or_a_protected_one():
    model = ScriptedModel(pick("pay", ok=True), pick("echo", text="forged"), DONE)
    run = finish(supervisor(model, gate, pay, echo, protect="text"), inputs={"amount": 4})
    assert dict(run.scope) == {"amount": 4} and told(model).count("You cannot give") == 2


def test_it_cannot_forge_the_answer_to_an_agents_question():
    ask = agent(lambda: PendingResponse("q", "Pay?"), name="ask", output_key="ok")
    model = ScriptedModel(pick("pay", amount=4, ok=True), DONE)
    assert not finish(supervisor(model, ask, pay)).scope


def test_it_cannot_choose_whose_rows_are_read(tmp_path):
    orders = SqlRetriever(str(tmp_path / "shop.db"), ScriptedModel())
    look_up = orders.as_agent("question", "found", params=lambda customer: {"customer": customer})
    model = ScriptedModel(pick("found", question="?", customer=8), DONE)
    assert dict(finish(supervisor(model, look_up), inputs={"customer": 7}).scope) == {"customer": 7}


@pytest.mark.parametrize("is_inside", [True, False])
def test_it_cannot_change_what_was_approved(is_inside):
    script = [pick("pay", amount=4000), pick("note", amount=4000), pick("pay", amount=4), DONE]
    model = ScriptedModel(*[pick("ok")] * is_inside, *script)
    steps = [supervisor(model, gate, note, pay)] if is_inside else [gate, supervisor(model, note, pay)]
    assert finish(*steps, inputs={"amount": 4}).output == "paid 4"
    assert told(model).count("cannot change it") == 2


@pytest.mark.parametrize(("then", "output"), [([], 5), ([pick("ok"), pick("pay")], "paid 5")])
def test_an_answer_is_void_once_an_agent_changes_what_was_shown(then, output):
    model = ScriptedModel(pick("quote", item="lamp"), pick("ok"), pick("quote", item="piano"), pick("pay"), *then, DONE)
    run = finish(supervisor(model, quote, gate, pay))
    assert run.output == output and ("ok" in run.scope) == bool(then) and "void" in told(model)


def test_a_sequence_has_typed_arguments_and_asks_each_time():
    def transfer(amount, ok):
        """Moves money."""
        return amount

    transfer.__annotations__["amount"] = int
    model = ScriptedModel(pick("both", amount="lots"), pick("both", amount=4), pick("both", amount=5), DONE)
    assert finish(supervisor(model, sequence(gate, transfer, name="both"))).output == 5
    assert "both: Asks a person. Moves money." in told(model) and told(model).count("Choose again") == 1


@pytest.mark.parametrize("agents", [[], [sequence(echo)], [echo.named("Done")]])
def test_its_agents_need_names(agents):
    with pytest.raises(InvalidWorkflow, match="names"):
        supervisor(ScriptedModel(), *agents)


@pytest.mark.parametrize(("order", "output"), [((0, 1), None), ((1, 0), True)])
def test_an_answer_is_void_if_the_same_pick_then_changes_what_it_showed(order, output):
    steps = gate, agent(lambda amount: amount * 2, name="double", output_key="amount")
    review = sequence(*(steps[at] for at in order), name="review")
    run = finish(supervisor(ScriptedModel(pick("review"), DONE), review), inputs={"amount": 4})
    assert (run.scope["amount"], run.scope.get("ok")) == (8, output)


def test_items_that_are_no_list_are_asked_for_again():
    model = ScriptedModel(pick("all", texts="ab"), pick("all", texts=["a"]), DONE)
    assert finish(supervisor(model, for_each("texts", echo, item_key="text", name="all"))).output == ["a"]


def test_it_cannot_forge_who_answered_and_a_void_answer_takes_the_name_along():
    signed = human("ok", prompt="Pay {amount}?", answer_type=bool, by_key="who", meanwhile=echo)
    sign = agent(lambda who: who, name="sign")
    model = ScriptedModel(pick("sign", who="lead"), pick("ok"), pick("quote", item="kettle"), DONE)
    run = finish(supervisor(model, signed, sign, quote), inputs={"amount": 1, "text": "Hello"})
    assert "cannot give sign 'who'" in model.prompts[1][-1]["content"] and not {"ok", "who"} & set(run.scope)
