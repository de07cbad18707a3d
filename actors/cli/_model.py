"""The options that choose a model."""

from __future__ import annotations

import argparse

from ..model import Model
from ._terminal import CommandError


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="ID", help="one of Claude's ids, or openai:NAME for OpenAI and its imitators"
    )
    parser.add_argument("--base-url", metavar="URL", help="another server that speaks that model's API")


def load_model(args: argparse.Namespace) -> Model:
    # Only this prefix, since a model's own id may hold a colon, as in qwen3:8b.
    if args.model is not None and args.model.startswith("openai:"):
        return _load_openai(args.model.removeprefix("openai:"), args.base_url)
    from ..claude import Claude

    if args.model is None:
        return Claude(base_url=args.base_url)
    return Claude(args.model, base_url=args.base_url)


def _load_openai(name: str, base_url: str | None) -> Model:
    from ..openai import OpenAI

    if not name.strip():
        raise CommandError("Name the model after the colon, as in --model openai:gpt-5.5.")
    try:
        return OpenAI(name, base_url=base_url)
    except ModuleNotFoundError as error:
        raise CommandError(str(error)) from error
