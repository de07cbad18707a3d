"""Tools that work on the text files in one folder, and cannot leave it."""

from __future__ import annotations

import codecs
import collections
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

from hookbus.lowlevel import whole

from ._tools.origin import Origin
from .tool import Tool, tool

__all__ = ["file_tools"]

_MAX_ENTRIES = 1000


def file_tools(folder: str | os.PathLike[str], *, max_bytes: int = 256_000) -> list[Tool]:
    """Return `list_files`, `read_file`, `write_file` and `delete_file`, for files of up to `max_bytes` in `folder`.

    They take one spelling of each path, relative and with no `.`, `..` or link in it, so that a guard may compare
    `event.input["path"]` as text.
    """
    root = Path(os.path.realpath(folder))
    if not root.is_dir():
        raise NotADirectoryError(f"{os.fspath(folder)!r} is not a folder. Create it, or name another.")
    whole("max_bytes", max_bytes, 1)

    @tool(parallel=True, idempotent=True)
    def list_files(path: str = ".") -> str:
        """List a folder of the workspace. The names of folders end in /.

        Args:
            path: The folder, relative to the workspace.
        """
        with _inside(root, path.removesuffix("/") or path) as target, os.scandir(target) as entries:
            names = sorted(map(_label, entries))
        if len(names) > _MAX_ENTRIES:
            names[_MAX_ENTRIES:] = [f"(and {len(names) - _MAX_ENTRIES} more: a listing stops at {_MAX_ENTRIES})"]
        return "\n".join(names) or "(the folder is empty)"

    @tool(parallel=True, idempotent=True)
    def read_file(path: str) -> str:
        """Read a text file.

        Args:
            path: The file, relative to the workspace.
        """
        with _inside(root, path) as target:
            _check_size(path, _regular(target, path).st_size, max_bytes)
            try:
                text = target.read_text("utf-8-sig")
            except UnicodeDecodeError:
                text = "\0"
        if "\0" in text:
            raise ValueError(f"{path!r} is binary, or text in another encoding. Only text saved as UTF-8 can be read.")
        return text or "(the file is empty)"

    @tool
    def write_file(path: str, content: str) -> str:
        """Create a text file, or replace all that is in it.

        Args:
            path: The file, relative to the workspace.
            content: The whole text.
        """
        data = content.encode()
        with _inside(root, path) as target:
            if os.path.lexists(target):
                _regular(target, path)
                if not os.access(target, os.W_OK):
                    raise PermissionError(f"{path!r} is read-only.")
                with target.open("rb") as old:
                    data = _saved_like(old.read(max_bytes), data)
            _check_size(path, len(data), max_bytes)
            _replace(target, data)
        return f"Wrote {len(data)} bytes to {path}."

    @tool
    def delete_file(path: str) -> str:
        """Delete one file.

        Args:
            path: The file, relative to the workspace.
        """
        with _inside(root, path) as target:
            _regular(target, path)
            target.unlink()
        return f"Deleted {path}."

    tools: list[Tool] = [list_files, read_file, write_file, delete_file]
    for each in tools:
        each._tool_origin = Origin("files", str(root), each.name)
    return tools


@contextmanager
def _inside(root: Path, path: str) -> Iterator[Path]:
    """Yield where `path` is, and keep the folder's own location out of the system's errors."""
    relative = PurePath(path)
    if relative.anchor or ".." in relative.parts:
        raise PermissionError(
            f"{path!r} may lead out of the workspace. Use a relative path with no '..', as in a/b.txt."
        )
    if path != relative.as_posix():
        raise ValueError(f"Write the path {path!r} as {relative.as_posix()!r}.")
    target = root / relative
    try:
        if Path(os.path.realpath(target)) != target:
            raise PermissionError(f"{path!r} goes through a link, and links are not followed.")
        yield target
    except OSError as error:
        if error.strerror is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None


def _regular(target: Path, path: str) -> os.stat_result:
    status = target.lstat()
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(f"{path!r} is a folder. Use list_files to see the files in it.")
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would block for ever.
        raise PermissionError(f"{path!r} is not an ordinary file.")
    return status


def _check_size(path: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{path!r} is too large: {size:,} bytes, and the limit is {limit:,}.")


def _label(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return f"{entry.name} (a link, not followed)"
    return f"{entry.name}/" if entry.is_dir() else entry.name


def _saved_like(old: bytes, new: bytes) -> bytes:
    """The model reads no byte order mark, and LF for every line end, so an edit must put the file's own back.

    A line that is still there keeps its end, and a new one gets the commonest. A text that has a CR is meant as it is.
    """
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    old, new = old.removeprefix(mark), new.removeprefix(mark)
    parts = re.split(rb"(\r\n|\r|\n)", old)
    lines, ends = parts[:-1:2], parts[1::2]
    if b"\r" in new or b"\0" in old or not ends:
        return mark + new
    commonest = max((b"\n", b"\r\n", b"\r"), key=ends.count)
    known: dict[bytes, collections.deque[bytes]] = collections.defaultdict(collections.deque)
    for line, end in zip(lines, ends, strict=True):
        known[line].append(end)
    *whole, rest = new.split(b"\n")
    return mark + b"".join(line + (known[line].popleft() if known[line] else commonest) for line in whole) + rest


def _replace(target: Path, data: bytes) -> None:
    """Swap a whole new file in: a failure leaves the old one, and a hard link's other names keep their content."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        draft.write_bytes(data)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
