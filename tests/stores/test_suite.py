"""The suite that users run against their own stores, run against ours."""

import pytest

from actors.stores import MemoryStore, PostgresStore, SQLiteStore
from actors.testing.stores import StoreSuite


class TestMemory(StoreSuite):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSQLite(StoreSuite):
    @pytest.fixture
    def store(self, path):
        return SQLiteStore(path)


class TestPostgres(StoreSuite):
    @pytest.fixture
    def store(self, postgres_url):
        return PostgresStore(postgres_url)
