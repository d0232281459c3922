"""`context_from=` tells an agent nothing of the work beside its own."""

import threading

from perdure import LlmAgent, MemoryStore, Workflow, first, for_each, human, sequence, wait_for


def echo(messages):
    return "\n".join(message["content"] for message in messages)


def test_an_item_inside_a_meanwhile_is_not_told_of_other_items():
    def note(item):
        return f"note on {item}"

    each = sequence(note, LlmAgent("tell", echo, "Go on.", context_from="note"))
    ask = human("ok", prompt="?", meanwhile=for_each("items", each, concurrency=1))
    run = Workflow("w", ask, store=MemoryStore()).run({"items": ["apples", "pears"]})
    _, second = (record.result for record in run.history if (record.name, record.status) == ("tell", "completed"))
    assert "note on pears" in second
    assert "note on apples" not in second


def test_a_branch_of_a_race_is_not_told_of_another():
    is_recorded = threading.Event()

    def listen(event):
        if (event.kind, event.path) == ("completed", "rival"):
            is_recorded.set()

    def rival():
        return "the rival's note"

    def own():
        assert is_recorded.wait(30)
        return "its own note"

    race = first(
        sequence(rival, wait_for("never", output_key="never")),
        sequence(own, LlmAgent("tell", echo, "Go on.", context_from=["own", "rival"])),
    )
    told = Workflow("w", race, store=MemoryStore(), listeners=[listen]).run().output
    assert "its own note" in told
    assert "the rival's note" not in told
