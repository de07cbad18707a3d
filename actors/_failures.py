"""Log a failure. An exception's text may hold what a hook was there to remove, so only DEBUG shows it."""

import logging
import traceback
from pathlib import Path

from ._errors import SessionError, StoreError

log = logging.getLogger("hookbus")


def log_failure(what: str, error: BaseException) -> None:
    if isinstance(error, StoreError | SessionError):  # Their texts are the library's own advice.
        detail = f": {error}"
    else:
        frames = traceback.extract_tb(error.__traceback__)
        place = "".join(f" at {Path(frame.filename).name}:{frame.lineno}" for frame in frames[-1:])
        detail = f"{place}. For the text, log 'hookbus' at DEBUG."
    log.warning("%s: %s%s", what, type(error).__name__, detail)
    log.debug("%s", what, exc_info=error)
