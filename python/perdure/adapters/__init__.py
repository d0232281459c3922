"""For making another library's agent a durable step. The modules of `perdure.integrations` are built on it."""

from ._log import StateLog
from ._recorder import Recorder
from ._step import RunOptions, adapter

__all__ = ["Recorder", "RunOptions", "StateLog", "adapter"]
