"""LLM agents against a real llama.cpp server, whose URL is in PERDURE_LOCAL_MODEL."""

import os
from dataclasses import dataclass

import pytest

from perdure import LlmAgent, RoundsExhausted
from support.agents import flow


@dataclass
class Capital:
    city: str


@pytest.fixture
def model(kind):
    return kind("smollm2", os.environ["PERDURE_LOCAL_MODEL"], temperature=0, max_tokens=64)


def test_a_tool_loop(model):
    cities = []

    def get_weather(city: str):
        """Get the current weather in a city."""
        cities.append(city)
        return "Sunny"

    def at_the_cap(error):
        """A small model may call the tool for ever."""
        assert isinstance(error, RoundsExhausted), error
        return "capped"

    asker = LlmAgent(
        "a", model, "What is the weather in Paris?", tools=[get_weather], max_rounds=2, on_error=at_the_cap
    )
    run = flow(asker).run()
    assert cities[0] == "Paris" and run.output
    assert sum(record.usage is not None for record in run.history) == 2


# On Responses this server ignores the schema, and its chat template garbles the examples.
@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_structured_output(model):
    # This server ignores a schema in the Anthropic protocol, and so small a model needs examples.
    prompt = 'Italy: {{"city": "Rome"}}\nSpain: {{"city": "Madrid"}}\nWrite the same JSON for the capital of France.'
    asker = LlmAgent("a", model, prompt, output_type=Capital)
    assert asker() == Capital("Paris")


def test_streaming(model):
    *events, last = flow(LlmAgent("a", model, "What is the capital of France? Answer in one word.")).stream()
    assert "".join(event.data for event in events if event.kind == "token") == last.data.output
    assert "Paris" in last.data.output and last.data.usage.output_tokens
