"""The clients of the two HTTP APIs."""

from __future__ import annotations

import functools
import math
import os
import types
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn

from .. import _core
from .._base.checks import Duration, count, millis, text
from .._base.errors import InvalidArgument
from .._base.log import warn
from .._base.public import public
from .._base.usage import Usage
from .._bridge import Waiter, blocking, loop_waiter
from .._steps.wrapping import described_to_models
from .messages import Messages, Tools, checked, copied
from .metering import metered
from .replies import ChatReply, ToolCall
from .tokens import TokenHandler


class Client:
    """The base of the two clients, which differ only in the API that they speak."""

    _api: ClassVar[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Gives each of the two clients its own copy of `__init__`, so that an error about an argument names it."""
        super().__init_subclass__(**kwargs)
        if Client in cls.__bases__:
            shared = Client.__init__
            own = types.FunctionType(shared.__code__, shared.__globals__, None, shared.__defaults__)
            functools.update_wrapper(own, shared)
            own.__kwdefaults__, own.__qualname__ = shared.__kwdefaults__, f"{cls.__name__}.__init__"
            cls.__init__ = own  # type: ignore[method-assign]

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        temperature: float | None = None,
        max_tokens: int | None = None,
        timeout: Duration = 120,
        max_retries: int = 3,
        requests_per_minute: float | None = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Makes a client. It can be shared by threads and event loops.

        Args:
            model: The model's name on the server.
            base_url: The server's URL, with or without `/v1`. The default is the environment's, or else the provider's.
            api_key: The key. The default is the environment's, which is sent to any `base_url`. "" sends none.
            temperature: The sampling temperature. By default none is sent.
            max_tokens: The most tokens in a reply.
            timeout: The longest time for one attempt, or the longest silence in a streamed reply. It is in seconds or a
                `timedelta`.
            max_retries: The most attempts after the first, for a lost connection, a timeout or a busy server.
            requests_per_minute: Spaces requests evenly, across this process's clients that set it for the same endpoint
                and model. The default is no limit.
            headers: HTTP headers to add to each request.
            options: Fields to merge into each request's body, such as `{"seed": 1}`. None as a value removes a field.

        Raises:
            InvalidArgument: An argument cannot be used.
        """
        self._model = text("model", model)
        self._client = _core.ChatClient(
            {
                "api": self._api,
                "model": self._model,
                "base_url": self._setting("base_url", base_url),
                "api_key": self._setting("api_key", api_key),
                "temperature": None if temperature is None else _number("temperature", temperature, 0),
                "max_tokens": None if max_tokens is None else count("max_tokens", max_tokens),
                "timeout": millis("timeout", timeout, positive=True),
                "max_retries": count("max_retries", max_retries, 0),
                "interval": _interval(requests_per_minute),
                "headers": _headers(headers),
                "options": _options(options),
            }
        )

    @property
    def model(self) -> str:
        """The name of the model that the client asks."""
        return self._model

    @described_to_models('The reply to a str, or to a list of `{"role", "content"}` dicts.')
    def chat(self, messages: Messages) -> ChatReply:
        """Asks the model, and waits for its whole reply.

        Args:
            messages: One user message as a str, or a list of `{"role", "content"}` dicts.

        Returns:
            The reply, with its text and the tokens that it used.

        Raises:
            ModelError: The model gave no usable reply. `ReplyCutOff` and `ReplyRefused` are kinds of it.
            InvalidArgument: The messages do not have that form.
            BudgetExceeded: The caller is a step of a run that has used its `token_budget`.
        """
        return blocking(self._ask, messages)

    @described_to_models("")
    async def achat(self, messages: Messages) -> ChatReply:
        """The async twin of `chat`."""
        return await self._ask(loop_waiter(), messages)

    @described_to_models("")
    def __call__(self, messages: Messages) -> str:
        """Asks the model as `chat` does, for the text alone.

        Args:
            messages: One user message as a str, or a list of `{"role", "content"}` dicts.

        Returns:
            The text of the reply.

        Raises:
            ModelError: The model gave no usable reply. `ReplyCutOff` and `ReplyRefused` are kinds of it.
            InvalidArgument: The messages do not have that form.
            BudgetExceeded: The caller is a step of a run that has used its `token_budget`.
        """
        return self.chat(messages).text

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._model!r} at {self._client.address()}>"

    def __copy__(self) -> Client:
        return self

    def __deepcopy__(self, memo: object) -> Client:
        return self

    def __reduce__(self) -> NoReturn:
        name = type(self).__name__
        raise InvalidArgument(f"{name} cannot be pickled, since it may hold a key; make one in each process")

    def _setting(self, name: str, given: str | None) -> str | None:
        """The given value, or else that of an environment variable such as `OPENAI_API_KEY`."""
        if given is None:
            return os.environ.get(f"{self._api}_{name}".upper()) or None
        if not isinstance(given, str):
            raise InvalidArgument(f"{name} must be a str, not {type(given).__name__}")
        return given

    async def _ask(
        self,
        waiter: Waiter,
        messages: Messages,
        tools: Tools = (),
        schema: Mapping[str, Any] | None = None,
        on_token: Callable[[str], object] | None = None,
    ) -> ChatReply:
        return await metered(
            self._api, self._model, messages, lambda: self._send(waiter, messages, tools, schema, on_token)
        )

    async def _send(
        self,
        waiter: Waiter,
        messages: Messages,
        tools: Tools,
        schema: Mapping[str, Any] | None,
        on_token: Callable[[str], object] | None,
    ) -> ChatReply:
        job = waiter.job()
        handler = None if on_token is None else TokenHandler(on_token)
        prompt = {"messages": checked(messages), "tools": copied(tools), "schema": copied(schema)}
        for key in sorted({key for message in prompt["messages"] for key in _unsent_keys(message)}):
            warn(f"a message's {key!r} is not sent to the model; put it in the content, or use a function as the model")
        self._client.ask(job, prompt, handler is not None)
        said, usage, calls, model = await waiter.wait(job, handler)
        return ChatReply(said, Usage(*usage), tuple(ToolCall(*call) for call in calls), model)


@public
class OpenAIChat(Client):
    """A model behind OpenAI's Chat Completions API, which Ollama, vLLM and llama.cpp also serve.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`. `options` is merged into each
    request's body.
    """

    _api = "openai"


@public
class AnthropicChat(Client):
    """A model behind Anthropic's Messages API.

    `base_url` and `api_key` default to `ANTHROPIC_BASE_URL` and `ANTHROPIC_API_KEY`, and `max_tokens` to 4096.
    `options` is merged into each request's body.
    """

    _api = "anthropic"


def _unsent_keys(message: Mapping[str, Any]) -> list[str]:
    # A tool's result is matched to its call by the id, so its name adds nothing.
    known = "role", "content", "tool_calls", "tool_call_id", *["name"] * (message["role"] == "tool")
    return [str(key) for key, value in message.items() if key not in known and value not in (None, "", [], {})]


def _number(what: str, value: float, lowest: float) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool) or not lowest <= value < math.inf:
        raise InvalidArgument(f"{what} must be a number from {lowest}, not {value!r}")
    return float(value)


def _interval(per_minute: float | None) -> int | None:
    return None if per_minute is None else math.ceil(60_000 / _number("requests_per_minute", per_minute, 0.001))


def _headers(given: Mapping[str, str] | None) -> list[tuple[str, str]]:
    if given is None:
        return []
    if not isinstance(given, Mapping) or not all(isinstance(part, str) for pair in given.items() for part in pair):
        raise InvalidArgument("headers must be a dict of strings")
    return list(given.items())


def _options(given: Mapping[str, Any] | None) -> Any:
    if not isinstance(given, Mapping | None):
        raise InvalidArgument(f"options must be a dict, not {type(given).__name__}")
    if given and ("messages" in given or "stream" in given):
        raise InvalidArgument("options cannot set 'messages' or 'stream', which each call decides")
    return copied(given or {})
