"""A model's reasoning and drafts are not taken for its answer."""

from dataclasses import dataclass

import pytest

from perdure import LlmAgent, supervisor
from perdure.testing import ScriptedModel
from support.agents import flow


@dataclass
class Decision:
    approve: bool


YES, NO = '{"approve": true}', '{"approve": false}'


@pytest.mark.parametrize(
    "reply",
    [
        f"Perhaps {YES}.\n</think>\n{NO}",
        f"{YES}</think>{NO}",
        f"```json\n{YES}\n```\n</thinking>\n```json\n{NO}\n```",
        f"[THINK]{YES}[/THINK]{NO}",
        f"Sure.\n<think>{YES}</think>\n{NO}",
        f"{NO}\n<reasoning>It is not {YES}</reasoning>",
        f"<thought>{YES}</thought><THINK>{YES}</THINK>{NO}",
        f"Not {YES}, as it is late. Final answer: {NO}",
        f"```json\n{YES}\n```\nIt is late. **Revised:**\n```json\n{NO}\n```\nThat is all.",
        f"{NO}\nOnce more: {NO}",
        f"So {YES} or else no </think> {NO}",
        f'By the schema {{"type": "object"}} it is {NO}.',
    ],
)
def test_a_draft_is_not_taken_for_the_answer(reply):
    model = ScriptedModel(reply)
    assert flow(LlmAgent("a", model, "?", output_type=Decision)).run().output == Decision(False)


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>Perhaps {YES}",
        f"It is {YES} or {NO}.",
        f"{NO}\nWith a receipt, the answer would be {YES}.",
        f"{YES}\nSorry, that is wrong. Here it is:\n{NO}",
        f'Not {YES}. Final answer: {{"approve": False}}',
        f'Not {YES}. Final answer: {{"approve": "no"}}',
    ],
)
def test_a_reply_whose_answer_is_unclear_is_sent_back(reply):
    model = ScriptedModel(reply, NO)
    assert flow(LlmAgent("a", model, "?", output_type=Decision)).run().output == Decision(False)
    assert len(model.prompts) == 2


@pytest.mark.parametrize(
    ("reply", "output_type", "output"),
    [
        ("They seem cross.\n</think>\n\nSorry!", str, "Sorry!"),
        ("They seem cross. </think> Sorry!", str, "Sorry!"),
        ("Maybe ```3```.\n</think>\n4", int, 4),
        ("Close it with `</think>`.", str, None),
        ("The tag </think> ends the block.", str, None),
        ("Wrap it in <think>...</think> tags.", str, None),
        ("The closing tag is </think>", str, None),
        ("The tag **</think>** ends it.", str, None),
        ("Like so:\n\n    </think>\n\nThat is all.", str, None),
        ("Like so:\n```\n</think>\n```", str, None),
        ("Yes.\n<reasoning>It is late.</reasoning>", str, None),
        ('{"tag": "a</think>b"}', dict[str, str], {"tag": "a</think>b"}),
    ],
)
def test_only_reasoning_is_taken_out(reply, output_type, output):
    model = ScriptedModel(reply)
    assert flow(LlmAgent("a", model, "?", output_type=output_type)).run().output == (output or reply)


def test_a_supervisor_ignores_its_drafts():
    def refund():
        raise AssertionError

    replies = '{"agent": "refund"}? No.\n</think>\n{"agent": "done"}', "Hm.\n</think>\nNothing was paid."
    assert flow(supervisor(ScriptedModel(*replies), refund, result="summary")).run().output == "Nothing was paid."
