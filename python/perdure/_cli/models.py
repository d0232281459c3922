"""The options that choose a chat model."""

from __future__ import annotations

import argparse

from .. import AnthropicChat, OpenAIChat


def add_options(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument("--model", required=required, help="the model's name")
    parser.add_argument(
        "--base-url", help="its server, such as Ollama's; keys come from the usual environment variables"
    )
    parser.add_argument(
        "--api", choices=["openai", "anthropic"], help="default: anthropic for claude models, or else openai"
    )


def chosen(options: argparse.Namespace) -> OpenAIChat | AnthropicChat:
    api = options.api or ("anthropic" if options.model.startswith("claude") else "openai")
    return (AnthropicChat if api == "anthropic" else OpenAIChat)(options.model, options.base_url)
