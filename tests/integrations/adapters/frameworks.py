"""One agent in each framework, with that framework's own client for a loopback server."""

import json

import agents
import pydantic
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from perdure import Workflow
from perdure.integrations.langgraph import durable as durable_graph
from perdure.integrations.openai_agents import durable as durable_openai
from perdure.integrations.pydantic_ai import durable as durable_pydantic
from support.chat_server import Say

TICKET = {"ticket": "order 7"}
LOOK_UP = ("look_up", {"order": 7})


class Verdict(pydantic.BaseModel):
    amount: int
    reason: str


def refund(order, amount, *id):
    return "refund", {"order": order, "amount": amount}, *id


def calls(*asked, text=""):
    """A reply that asks for tools, each as `(name, arguments)` or `(name, arguments, id)`."""
    made = (
        (id[0] if id else f"call_{name}_{at}", name, json.dumps(given)) for at, (name, given, *id) in enumerate(asked)
    )
    return Say(text, tuple(made))


def by_turn(*replies):
    """Answers by the length of the conversation, so that a request that is repeated gets the same reply."""

    def reply(handler):
        messages = handler.body["messages"]
        return replies[sum(message["role"] == "assistant" for message in messages)]

    return reply


def told(server):
    """The tools' results in the last request."""
    return [message["content"] for message in server.requests[-1].body["messages"] if message["role"] == "tool"]


def recorded(run):
    return [checkpoint.name for checkpoint in run.checkpoints]


class Framework:
    def __init__(self, server):
        self.server = server

    def client(self):
        # Loading the system's certificates would take longer than most tests.
        transport = DefaultAsyncHttpxClient(verify=False)
        return AsyncOpenAI(base_url=self.server.url + "/v1", api_key="unused", max_retries=0, http_client=transport)

    def workflow(self, store, tools=(), gated=(), *, output_type=None, step=None, **options):
        """`gated` are the tools that need approval, and `step` has the options of `durable`."""
        return Workflow("desk", self.step(self.agent(tools, gated, output_type), **step or {}), store=store, **options)

    def text(self, output):
        return output

    def structured(self, output):
        return output


class PydanticAi(Framework):
    def model(self):
        return OpenAIChatModel("small", provider=OpenAIProvider(openai_client=self.client()))

    def agent(self, tools=(), gated=(), output_type=None, **options):
        tools = [*tools, *(pydantic_ai.Tool(each, requires_approval=True) for each in gated)]
        output_type = pydantic_ai.NativeOutput(output_type) if output_type else str
        return pydantic_ai.Agent(self.model(), name="clerk", tools=tools, output_type=output_type, **options)

    def step(self, agent, prompt="Help with {ticket}", **options):
        return durable_pydantic(agent, prompt, **options)


class OpenAiAgents(Framework):
    def model(self):
        return agents.OpenAIChatCompletionsModel("small", self.client())

    def agent(self, tools=(), gated=(), output_type=None, name="clerk", **options):
        tools = [agents.function_tool(each, failure_error_function=None) if callable(each) else each for each in tools]
        tools += [agents.function_tool(each, needs_approval=True) for each in gated]
        options = {"model": self.model(), "model_settings": agents.ModelSettings(include_usage=True)} | options
        return agents.Agent(name, tools=tools, output_type=output_type, **options)

    def step(self, agent, prompt="Help with {ticket}", **options):
        return durable_openai(agent, prompt, **options)


class LangGraph(Framework):
    def model(self):
        client = self.client()
        clients = {"root_async_client": client, "async_client": client.chat.completions, "client": "unused"}
        return ChatOpenAI(model="small", base_url=str(client.base_url), api_key="unused", stream_usage=True, **clients)

    def agent(self, tools=(), gated=(), output_type=None, **review):
        review = {"interrupt_on": {each.__name__: True for each in gated}} | review
        options = {"middleware": [HumanInTheLoopMiddleware(**review)] * bool(gated), "name": "clerk"}
        wanted = output_type and ProviderStrategy(output_type)
        return create_agent(self.model(), [*tools, *gated], response_format=wanted, **options)

    def step(self, agent, **options):
        return durable_graph(agent, lambda ticket: {"messages": [("user", f"Help with {ticket}")]}, **options)

    def text(self, output):
        return output["messages"][-1].text

    def structured(self, output):
        return output["structured_response"]
