"""The suite that users run against their own stores, run against ours."""

import subprocess
import sys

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


def test_importing_the_stores_and_the_test_kit_loads_neither_psycopg_nor_pytest():
    program = "import sys, actors.stores, actors.testing; print({'psycopg', 'pytest'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
