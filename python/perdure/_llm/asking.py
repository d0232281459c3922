"""Model calls from inside a step."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._base.callables import parameter_kinds
from .._calls.call import Call
from .._calls.callback import Callback
from .._models import ChatReply, Model, ask, check_model
from .._models.recording import recording
from .reasoning import without_reasoning

Messages = list[dict[str, Any]]

#: Some APIs refuse an empty message.
NOTHING = "(nothing)"


class ModelSource:
    """Gives the model for a call. `model=` is a model, or a function of `scope` or `ctx` that returns one."""

    def __init__(self, model: Any) -> None:
        check_model(model)
        self._model = model
        names = parameter_kinds(model).keys()
        is_chooser = bool(names & {"scope", "ctx"}) and "messages" not in names
        self._chooser = Callback("model=", model, offers_scope=True) if is_chooser else None

    async def chosen(self, call: Call) -> Model:
        model: Model = await self._chooser(call) if self._chooser else self._model
        check_model(model)
        return model

    async def ask(self, call: Call, messages: Messages, *, streams: bool = False, **options: Any) -> ChatReply:
        on_token = partial(call.publish, "token") if streams and call.streams else None
        return await ask(call.waiter, await self.chosen(call), messages, on_token=on_token, **options)


def assistant_message(reply: ChatReply, content: str) -> dict[str, Any]:
    """The reply as a message, with what its provider wants back."""
    message = {"role": "assistant", "content": content}
    # The APIs refuse a turn that holds nothing but reasoning.
    has_data = reply.provider_data is not None and (reply.tool_calls or reply.text.strip())
    return message | {"provider_data": reply.provider_data} if has_data else message


async def summarise(call: Call, model: Model, purpose: str, text: str) -> str:
    request = "Summarise this briefly. Keep every name, number, decision and open question."
    messages = [{"role": "system", "content": request}, {"role": "user", "content": text}]
    return without_reasoning((await recording(call, purpose)(call.waiter, model, messages)).text)


def transcript(messages: Messages) -> str:
    return "\n".join(f"{message['role']}: {message['content']}" for message in messages)
