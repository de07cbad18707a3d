"""The patterns in permission rules: of shell commands, of paths and of domains."""

from __future__ import annotations

import fnmatch
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from urllib.parse import unquote, urlsplit

from pathspec import GitIgnoreSpec

from ._shell import Script
from ._syntax import Unreadable
from ._words import UNKNOWN, Word
from ._wrappers import Words, program_of


def fits(text: str, pattern: str, wildcard: str = "*") -> bool:
    """Whether the text fits a pattern in which only the wildcard is special."""
    pieces = [re.sub(r"[*?[]", r"[\g<0>]", piece) for piece in pattern.split(wildcard)]
    return fnmatch.fnmatchcase(_composed(text), _composed("*".join(pieces)))


def _composed(text: str) -> str:
    """An accent may be part of its letter or follow it, as in a name that was copied on macOS."""
    return unicodedata.normalize("NFC", text)


class CommandPattern:
    """`git push *`, or `git push:*`. A last `*` that is the only one also stands for nothing at all."""

    def __init__(self, text: str) -> None:
        text = " ".join(text.split())
        if text.endswith(":*"):
            text = f"{text[:-2]} *"
        self._forms = [text]
        if text.endswith(" *") and text.count("*") == 1:
            self._forms.append(text[:-2])

    def allows(self, words: Words) -> bool:
        """Whether this very command fits, whatever its unknown parts turn out to be."""
        return self._fits(" ".join(word.text for word in words))

    def finds(self, script: Script) -> bool:
        """Whether any command in the script fits. Raise `Unreadable` if that hangs on an unknown part."""
        commands = [form for words in script.commands for form in (words, (Word(program_of(words)), *words[1:]))]
        if any(map(self._fits, script.texts)) or any(map(self.allows, commands)):
            return True
        for words in commands:
            if any(_may_fit(text, form) for text in self._readings(words) for form in self._forms):
                raise Unreadable("an argument in it is known only when it runs")
        return False

    def _fits(self, text: str) -> bool:
        return any(fits(text, form) for form in self._forms)

    def _readings(self, words: Words) -> Iterator[str]:
        """The command with its unknown parts, each of which may also be no word at all."""
        spelled = self._forms[0].replace("*", "").split()
        # A glob that fits a word of the rule may become that word.
        text = " ".join(UNKNOWN if word.glob and fnmatch.filter(spelled, word.text) else word.text for word in words)
        if UNKNOWN in text:
            text = text.replace(f"{UNKNOWN} ", UNKNOWN)
            yield text
            yield text.rstrip(f"{UNKNOWN} ")


def _may_fit(text: str, pattern: str) -> bool:
    if UNKNOWN not in text:
        return fits(text, pattern)
    if "*" not in pattern:
        return fits(pattern, text, UNKNOWN)
    # With a wildcard on each side, either can take in the other's middle. Only the two ends can differ.
    ours, theirs = text.split(UNKNOWN), pattern.split("*")
    starts = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return starts and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))


class PathPattern:
    """A gitignore pattern under the root (`//`), the home folder (`~/`), `source` (`/`) or else the project.

    A `wide` one forbids: it ignores case, as some file systems do, and takes `secrets/**` for any folder of that name.
    `exceptions` are the `!` patterns that follow it.
    """

    def __init__(self, text: str, project: Path, source: Path, *, wide: bool, exceptions: Sequence[str] = ()) -> None:
        self._wide = wide
        folder, text, anchored = _anchor(text, project, source)
        if anchored:
            exceptions = ()
        if text.endswith("/**"):  # The folder itself counts too.
            text = text.removesuffix("/**")
            anchored = anchored or not wide
        text = text.rstrip("/")
        if (anchored or "/" in text or text in (".", "..")) and not exceptions:
            folder, text = _descend(folder, text)
            text = f"/{text or '**'}"
        self._folder = folder
        self._whole = text == "/**"
        if text.startswith(("#", "!")):
            text = f"\\{text}"
        lines = [text, *(f"!{exception.removeprefix('./')}" for exception in exceptions)]
        self._spec = GitIgnoreSpec.from_lines(map(self._folded, lines))
        if self._spec.patterns[0].include is None:
            raise ValueError("it is no gitignore pattern")

    def matches(self, path: str) -> bool:
        """`path` is absolute and normal."""
        for folder in (os.path.normpath(self._folder), os.path.realpath(self._folder)):
            inside, root = PurePath(self._folded(path)), self._folded(folder)
            if not inside.is_relative_to(root):
                continue
            relative = inside.relative_to(root)
            # As in git, no exception reopens a file in a folder that is closed.
            if self._whole or any(self._spec.match_file(step) for step in (relative, *relative.parents) if step.parts):
                return True
        return False

    def _folded(self, text: str) -> str:
        return _composed(text.casefold() if self._wide else text)


def _anchor(text: str, project: Path, source: Path) -> tuple[Path, str, bool]:
    if text.startswith("//"):
        return Path("/"), text[2:], True
    if text == "~" or text.startswith("~/"):
        return Path.home(), text[2:], True
    if text.startswith("/"):
        return source, text[1:], True
    return project, text.removeprefix("./"), False


def _descend(folder: Path, text: str) -> tuple[Path, str]:
    """Move a pattern's plain beginning into the folder, where `..` and links can be followed."""
    parts = text.split("/")
    while parts and not re.search(r"[*?[\\]", parts[0]):
        folder /= parts.pop(0)
    return folder, "/".join(parts)


class DomainPattern:
    """`example.com`. A leading `*.` stands for any subdomains, and another `*` for text within one label."""

    def __init__(self, text: str) -> None:
        self._labels = _ascii(text.strip()).split(".")

    def matches(self, url: str) -> bool:
        labels, wanted = _host(url).split("."), self._labels
        if wanted[0] == "*" and len(labels) > len(wanted):
            labels = labels[-len(wanted) :]
        return len(labels) == len(wanted) and all(map(fits, labels, wanted))


def _host(url: str) -> str:
    url = url.strip()
    if re.match(r"(?i)(?!https?:)[^/]*(/(?!/)|$)", url):  # A tool may add the scheme.
        url = f"//{url}"
    with suppress(ValueError):
        parts = urlsplit(url)
        # Clients differ on whether a backslash ends the host.
        if parts.hostname and "\\" not in parts.netloc:
            return _ascii(unquote(parts.hostname))
    raise Unreadable("its URL has no plain host name")


def _ascii(host: str) -> str:
    return host.encode("idna").decode().lower().rstrip(".")
