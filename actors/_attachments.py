"""A file that another system sent as base64, in a form that a model can take."""

from __future__ import annotations

import base64
from contextlib import suppress

from hookbus import Document, Image, Text

_IMAGES = ("image/png", "image/jpeg", "image/jpg", "image/gif", "image/webp")


def attachment(encoded: str, declared_type: str) -> Text | Image | Document:
    """One that the model cannot take becomes a note, so that it does not cost the rest of its message."""
    media_type = declared_type.partition(";")[0].strip().lower()
    try:
        data = base64.b64decode(encoded.rpartition("base64,")[2])  # Browsers give it as a `data:` URL.
    except ValueError:
        return Text(f"[Left out: {media_type} that is not valid base64.]")
    if data and media_type in _IMAGES:
        return Image(data, media_type)
    if data and media_type == "application/pdf":
        return Document(data)
    if data and (media_type.startswith("text/") or media_type == "application/json"):
        with suppress(UnicodeDecodeError):
            return Text(data.decode("utf-8-sig"))
    return Text(f"[Left out: {len(data)} bytes of {media_type}, which the model cannot read.]")
