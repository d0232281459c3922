"""Attachments in the notebook views of a run and of a question."""

import base64
import re

import pydantic
import pytest

from perdure import Attachment, PendingResponse, Workflow, agent, human


class Claim(pydantic.BaseModel):
    keys: list[str]
    files: list[Attachment]


def pictures(html):
    return [base64.b64decode(data) for data in re.findall(r'<img src="data:image/png;base64,([^"]*)"', html)]


@pytest.fixture(params=["run", "question", "new question"])
def view(request, store):
    def view(value):
        if request.param == "new question":
            return PendingResponse("ok", "<script>", data={"<script>": value})._repr_html_()
        steps = agent(lambda: value, name="scan", output_key="value"), human("ok", prompt="<script>", show=["value"])
        run = Workflow("w", *steps, store=store).run()
        return run._repr_html_() if request.param == "run" else run.pending[0]._repr_html_()

    return view


def test_a_picture_is_embedded_once_and_the_rest_are_described(view):
    files = [Attachment(b"picture", "image/png", '"><script>'), Attachment(b"<script>CONTENT", "image/svg+xml", "a")]
    html = view(Claim(keys=[], files=files))
    assert pictures(html) == [b"picture"] and html.count("<img") == 1
    assert "&quot;&gt;&lt;script&gt; (image/png, 7 bytes)" in html and "a (image/svg+xml, 15 bytes)" in html
    assert "<script" not in html and "CONTENT" not in html


def test_a_view_is_bounded_and_says_what_it_leaves_out(view):
    sizes = [3 * 2**20, 3 * 2**20 + 1, *range(1, 21)]
    html = view([Attachment(bytes(size), "image/png") for size in sizes])
    assert [len(picture) for picture in pictures(html)] == [sizes[0], *range(1, 19)]
    assert "3,145,729 bytes), not shown" in html and "(2 more not shown)" in html
