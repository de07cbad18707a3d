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
        from ..openai import OpenAI

        name = args.model.removeprefix("openai:")
        if not name.strip():
            raise CommandError("Name the model after the colon, as in --model openai:gpt-5.5.")
        return OpenAI(name, base_url=args.base_url)
    from ..claude import Claude

    return Claude(base_url=args.base_url) if args.model is None else Claude(args.model, base_url=args.base_url)
