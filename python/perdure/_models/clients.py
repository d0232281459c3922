"""The clients of the HTTP APIs."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Literal, NoReturn, TypeAlias

from .. import _core
from .._base.checks import Duration, count, millis, one_of, text
from .._base.errors import InvalidArgument, ModelError
from .._base.log import log
from .._base.public import public
from .._base.usage import Usage
from .._bridge import Waiter, blocking, loop_waiter
from .._steps.wrapping import described_to_models
from .functions import call_without_blocking
from .messages import Messages, Tools, checked, copied
from .metering import Charges, counted, metered, running_call
from .replies import ChatReply, ModelCall, ToolCall
from .tokens import TokenHandler
from .wire import encoded_messages

Key: TypeAlias = str | Callable[[], str | Awaitable[str]] | None

# A model may think for minutes before it sends anything. The providers' own clients wait as long.
_TIMEOUT = 600
# These options shape a reply. Others, such as `user` or `metadata`, may be secret or differ between processes.
_REPLY_OPTION = re.compile(
    r"temperature|seed|top_[pk]|min_p|stop.*|.*_penalty|logit_bias|reasoning.*|thinking|verbosity"
)


class Client:
    """The base of the two clients, which differ only in the APIs that they speak."""

    _provider: ClassVar[str]

    def _set_up(
        self,
        api: str | None,
        model: str,
        base_url: str | None,
        api_key: Key,
        temperature: float | None,
        max_tokens: int | None,
        timeout: Duration,
        max_retries: int,
        requests_per_minute: float | None,
        headers: Mapping[str, str] | None,
        options: Mapping[str, Any] | None,
    ) -> None:
        self._model = text("model", model)
        self._key_function = api_key if callable(api_key) else None
        self._warnings: set[str] = set()
        self._client = _core.ChatClient(
            {
                "api": api,
                "model": self._model,
                "base_url": self._setting("base_url", base_url),
                "api_key": None if callable(api_key) else self._setting("api_key", api_key),
                "temperature": None if temperature is None else _number("temperature", temperature, 0),
                "max_tokens": None if max_tokens is None else count("max_tokens", max_tokens),
                "timeout": millis("timeout", timeout, positive=True),
                "max_retries": count("max_retries", max_retries, 0),
                "interval": _interval(requests_per_minute),
                "headers": _headers(headers),
                "options": _options(options),
            }
        )
        given = {"temperature": temperature, **_options(options)}.items()
        #: The settings that an agent's results depend on. `max_tokens` is not one, since a cut-off reply is no result.
        self._reply_settings = {key: it for key, it in given if it is not None and _REPLY_OPTION.fullmatch(str(key))}

    @property
    def model(self) -> str:
        """The name of the model that the client asks."""
        return self._model

    @described_to_models('The reply to a str, or to a list of `{"role", "content"}` dicts.')
    def chat(self, messages: Messages) -> ChatReply:
        """Asks the model, and waits for its whole reply.

        Args:
            messages: One user message as a str, or a list of `{"role", "content"}` dicts. The content is a str, or a
                list of strings, `Attachment`s and the API's own parts.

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
        """The async form of `chat`."""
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
            return os.environ.get(f"{self._provider}_{name}".upper()) or None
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
        given, offered = checked(messages), copied(tools)
        prompt = {"messages": encoded_messages(given), "tools": offered, "schema": copied(schema)}

        async def send(charges: Charges) -> ChatReply:
            key = await self._fetch_key(waiter)
            try:
                return await self._send(waiter, prompt | {"api_key": key}, on_token, charges)
            except ModelError as error:
                # The key may have expired while the request was being retried.
                if error.status != 401 or (fresh := await self._fetch_key(waiter)) == key:
                    raise
            return await self._send(waiter, prompt | {"api_key": fresh}, on_token, charges)

        asked = ModelCall(self._provider, self._model, given, ChatReply(""), 0, offered, self._client.address())
        return await metered(asked, send)

    async def _fetch_key(self, waiter: Waiter) -> str | None:
        if self._key_function is None:
            return None
        key = await call_without_blocking(waiter, partial(self._key_function))
        if not isinstance(key, str) or not key.strip():
            found = "an empty one" if isinstance(key, str) else type(key).__name__
            raise InvalidArgument(f"the function given as api_key must return the key as a str, not {found}")
        return key

    async def _send(
        self, waiter: Waiter, prompt: dict[str, Any], on_token: Callable[[str], object] | None, charges: Charges
    ) -> ChatReply:
        job, call = waiter.job(), running_call()
        handler = None if on_token is None else TokenHandler(on_token)
        bill = self._client.ask(job, prompt, handler is not None, call.task if call else None)
        try:
            reply = await waiter.wait(job, handler)
        finally:
            charges += [Usage(*tokens) for tokens in bill.close()]
        for warning in reply["warnings"]:
            # The server's own words follow the first sentence, and may differ each time.
            if (kind := warning.partition(".")[0]) not in self._warnings:
                self._warnings.add(kind)
                log("WARNING", warning)
        calls = tuple(ToolCall(**it) for it in reply["tool_calls"])
        usage = sum(charges, Usage())
        if call:
            counted[id(usage)] = usage
        return ChatReply(reply["text"], usage, calls, reply["model"], reply["provider_data"])


@public
class OpenAIChat(Client):
    """A model behind OpenAI's Chat Completions or Responses API, which most other servers have too.

    It can be shared by threads and event loops.

    Args:
        model: The model's name on the server, or on Azure its deployment's.
        base_url: The server's URL, with or without `/v1`. The default is `OPENAI_BASE_URL`, or else OpenAI's.
        api_key: The key, or a function, sync or async, that is asked for it before each call. The default is
            `OPENAI_API_KEY`, which is sent to any `base_url`. "" sends none.
        api: "chat" or "responses". By default it starts with Chat Completions, and moves to Responses for good when
            the server says that it must.
        temperature: The sampling temperature. By default none is sent.
        max_tokens: The most tokens in a reply, reasoning included. By default no limit is sent.
        timeout: The longest time for one attempt, or the longest silence in a streamed reply. It is in seconds or a
            `timedelta`.
        max_retries: The most attempts after the first, for a lost connection, a timeout or a busy server.
        requests_per_minute: Spaces requests evenly, across this process's clients that set it for the same endpoint
            and model. The default is no limit.
        headers: HTTP headers to add to each request.
        options: Fields to merge into each request's body, such as `{"seed": 1}`. None as a value removes a field.
            "tools" are added to an agent's own.

    Raises:
        InvalidArgument: An argument cannot be used.
    """

    _provider = "openai"

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: Key = None,
        *,
        api: Literal["chat", "responses"] | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        timeout: Duration = _TIMEOUT,
        max_retries: int = 3,
        requests_per_minute: float | None = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        chosen = None if api is None else one_of("api", str(api).strip().lower(), "chat", "responses")
        self._set_up(
            chosen,
            model,
            base_url,
            api_key,
            temperature,
            max_tokens,
            timeout,
            max_retries,
            requests_per_minute,
            headers,
            options,
        )


@public
class AnthropicChat(Client):
    """A model behind Anthropic's Messages API. It can be shared by threads and event loops.

    Args:
        model: The model's name on the server.
        base_url: The server's URL, with or without `/v1`. The default is `ANTHROPIC_BASE_URL`, or else Anthropic's.
        api_key: The key, or a function that returns it, as for `OpenAIChat`. The default is `ANTHROPIC_API_KEY`.
        temperature: The sampling temperature, as for `OpenAIChat`.
        max_tokens: The most tokens in a reply, thinking included. The default is 20,000, or 4,096 if the server refuses
            that many.
        timeout: The longest time for one attempt, as for `OpenAIChat`.
        max_retries: The most attempts after the first, as for `OpenAIChat`.
        requests_per_minute: Spaces requests evenly, as for `OpenAIChat`.
        headers: HTTP headers to add to each request.
        options: Fields to merge into each request's body, as for `OpenAIChat`.

    Raises:
        InvalidArgument: An argument cannot be used.
    """

    _provider = "anthropic"

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: Key = None,
        *,
        temperature: float | None = None,
        max_tokens: int | None = None,
        timeout: Duration = _TIMEOUT,
        max_retries: int = 3,
        requests_per_minute: float | None = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._set_up(
            "anthropic",
            model,
            base_url,
            api_key,
            temperature,
            max_tokens,
            timeout,
            max_retries,
            requests_per_minute,
            headers,
            options,
        )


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
    if given and {"messages", "input", "stream"} & given.keys():
        raise InvalidArgument("options cannot set 'messages', 'input' or 'stream', which each call decides")
    return copied(given or {})
