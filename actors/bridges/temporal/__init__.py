"""Sessions on Temporal workers. Temporal schedules, retries and waits; the store's journal stays the record."""

from ..._extras import needs

with needs("temporal"):
    from ._client import Client, open_client
    from ._worker import open_worker

__all__ = ["Client", "open_client", "open_worker"]
