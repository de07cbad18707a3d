"""Images and documents: what can be known of them before a provider sees them, and the forms in which they travel."""

from __future__ import annotations

import base64
import re
import struct
from typing import NamedTuple

from hookbus import Document, Image

from ..model import ModelError

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


class Limits(NamedTuple):
    """A provider's limits for one file: its bytes before base64, and the pixels of an image's longer side."""

    image_bytes: int
    document_bytes: int
    pixels: int | None = None

    def refusal(self, attachment: Image | Document) -> str | None:
        return self._of_image(attachment) if isinstance(attachment, Image) else self._of_document(attachment)

    def _of_image(self, image: Image) -> str | None:
        found = _image_type(image.data)
        if found is None:
            return f"The image, given as {image.media_type}, is not a PNG, JPEG, GIF or WebP file. Convert it to one."
        if len(image.data) > self.image_bytes:
            return f"The image has {len(image.data):,} bytes, and the limit is {self.image_bytes:,}. Make it smaller."
        # Only a PNG has its size at a fixed place. For the others, the provider's refusal names the image.
        if self.pixels and found == "image/png" and image.data[12:16] == b"IHDR" and len(image.data) >= 24:
            width, height = struct.unpack_from(">II", image.data, 16)
            if max(width, height) > self.pixels:
                return f"The image is {width} by {height} pixels, and the limit is {self.pixels}. Scale it down."
        return None

    def _of_document(self, document: Document) -> str | None:
        size = len(document.data)
        if size > self.document_bytes:
            return f"The document has {size:,} bytes, and the limit is {self.document_bytes:,}. Split it."
        if document.media_type == "text/plain":
            try:
                plain_text(document)
            except ModelError as error:
                return str(error)
        elif document.media_type != "application/pdf":
            return f"A document is application/pdf or text/plain, not {document.media_type}. Give text as text/plain."
        elif b"%PDF" not in document.data[:1024]:
            return "The document, given as application/pdf, is not a PDF file. Give text as text/plain."
        return None


def _image_type(data: bytes) -> str | None:
    return next((name for name, signature in _SIGNATURES.items() if signature.match(data)), None)


def media_type(attachment: Image | Document) -> str:
    """An image goes by what it is. A JPEG saved as `.png` is common, and the APIs refuse the mismatch."""
    found = _image_type(attachment.data) if isinstance(attachment, Image) else None
    return found or attachment.media_type


def as_base64(attachment: Image | Document) -> str:
    return base64.b64encode(attachment.data).decode()


def data_url(attachment: Image | Document) -> str:
    return f"data:{media_type(attachment)};base64,{as_base64(attachment)}"


def plain_text(document: Document) -> str:
    try:
        return document.data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ModelError("A text/plain Document is not UTF-8. Save it as UTF-8.", code="invalid_request") from None
