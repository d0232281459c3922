"""Names attachments, for the views that people read."""

from __future__ import annotations

from ..._base.attachments import Attachment
from ..._base.escaping import one_line
from ..._base.plurals import counted

_LONGEST_NAME = 120


def display_name(attachment: Attachment) -> str:
    """A name of bounded length. No control character or padding in it can hide the extension."""
    name = one_line(" ".join((attachment.name or "").split())) or "attachment"
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def type_and_size(attachment: Attachment) -> str:
    return f"{attachment.media_type:.{_LONGEST_NAME}}, {counted(len(attachment.data), 'byte')}"


def described(attachment: Attachment) -> str:
    """The name, type and size, on one line."""
    return f"{display_name(attachment)} ({type_and_size(attachment)})"
