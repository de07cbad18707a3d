"""Optional dependencies: a missing one says which extra brings it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Around the imports that `extra` provides: `with needs("mcp"): import mcp`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"No module named {error.name!r}: it comes with hookbus's {extra!r} extra. In a clone of hookbus, run "
            f"`pip install '.[{extra}]'`; without one, `pip install 'hookbus[{extra}] @ git+<repository URL>'`.",
            name=error.name,
        ) from error
