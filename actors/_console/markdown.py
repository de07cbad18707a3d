"""A model's reply as harmless HTML: its own HTML stays text, no image loads, and a link shows its address."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """A relative address would lead into the console."""
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _link_close(renderer: Any, tokens: Sequence[Token], index: int, *options: object) -> str:
    link = next(token for token in reversed(tokens[:index]) if token.type == "link_open")
    address = (
        "" if link.markup == "autolink" else f' <span class="soft">({html.escape(str(link.attrs["href"]))})</span>'
    )
    return f"</a>{address}"


def _cell_open(renderer: Any, tokens: Sequence[Token], index: int, *options: object) -> str:
    """The page's policy allows no `style`, so an alignment becomes a class."""
    cell = tokens[index]
    return f'<{cell.tag} class="{str(cell.attrs.get("style", "")).removeprefix("text-align:")}">'


_parser = _Parser("js-default", {"breaks": True}).disable("image")
_parser.add_render_rule("link_close", _link_close)
_parser.add_render_rule("th_open", _cell_open)
_parser.add_render_rule("td_open", _cell_open)


def render(text: str) -> str:
    return str(_parser.render(text))
