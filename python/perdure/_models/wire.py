"""Messages as the clients hand them to Rust. Their parts have the form of Chat Completions."""

from __future__ import annotations

import base64
import mimetypes
from typing import Any

from .._base.attachments import COMMON_IMAGES, Attachment
from .._base.errors import InvalidArgument
from .._base.log import warn
from .provider_data import is_from_client

_PDF = "application/pdf"
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}
_TEXT_SUBTYPES = ("json", "xml", "yaml", "toml", "sql", "csv", "javascript", "x-ndjson", "x-yaml")


def encoded_messages(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for key in sorted({key for message in messages for key in _unsent_keys(message)}):
        warn(f"a message's {key!r} is not sent to the model; put it in the content, or use a function as the model")
    return [_encoded_message(message) for message in messages]


def _unsent_keys(message: dict[str, Any]) -> list[str]:
    # A tool's result is matched to its call by the id, so its name adds nothing.
    known = ["role", "content", "tool_calls", "tool_call_id", *["name", "is_error"] * (message["role"] == "tool")]
    known += ["provider_data"] * is_from_client(message.get("provider_data"))
    return [str(key) for key, value in message.items() if key not in known and value not in (None, "", [], {})]


def _encoded_message(message: dict[str, Any]) -> dict[str, Any]:
    content, data = message["content"], message.get("provider_data")
    return message | {
        "content": content if isinstance(content, str) else [_encoded_part(part, message["role"]) for part in content],
        "is_error": bool(message.get("is_error")),
        "provider_data": data if is_from_client(data) else None,
    }


def _encoded_part(part: str | Attachment | dict[str, Any], role: str) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not isinstance(part, Attachment):
        return part
    # A tool has had its effect by now, so its result must not make the provider refuse every later request.
    is_result = role == "tool"
    if _is_text(part.media_type):
        try:
            return _encoded_part(f"{part}\n{part.data.decode('utf-8-sig')}", role)
        except UnicodeDecodeError:
            if not is_result:
                raise InvalidArgument(f"{part} is not UTF-8; decode it yourself, and encode it as UTF-8") from None
    if is_result and part.media_type not in (*COMMON_IMAGES, _PDF):
        return _encoded_part(f"{part} cannot be shown to you.", role)
    data = base64.b64encode(part.data).decode()
    if audio_format := _AUDIO_FORMATS.get(part.media_type):
        return {"type": "input_audio", "input_audio": {"data": data, "format": audio_format}}
    url = f"data:{part.media_type};base64,{data}"
    if part.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    # OpenAI needs a name, and reads the file's type from it.
    name, extension = part.name or "attachment", mimetypes.guess_extension(part.media_type) or ""
    name += "" if name.lower().endswith(extension) else extension
    return {"type": "file", "file": {"filename": name, "file_data": url}}


def _is_text(media_type: str) -> bool:
    kind, _, subtype = media_type.partition("/")
    return kind == "text" or subtype.rpartition("+")[2] in _TEXT_SUBTYPES
