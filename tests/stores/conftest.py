import multiprocessing

import pytest

from actors.stores import MemoryStore, SQLiteStore
from tests.postgres_server import postgres  # noqa: F401
from tests.stores.processes import Child
from tests.stores.shop import Ledger, connect

pytest.register_assert_rewrite("actors.testing.stores")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agents.db"


@pytest.fixture
def postgres_url(postgres):  # noqa: F811
    """One database, emptied for each test, since a new one costs a thousand files."""
    import psycopg

    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'hookbus'")
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return postgres.url()


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, path):
    """The path or the URL of an empty store."""
    return str(path) if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, path):
    if request.param == "postgres":
        return connect(request.getfixturevalue("postgres_url"))
    return MemoryStore() if request.param == "memory" else SQLiteStore(path, fsync=False)


@pytest.fixture
def spawn():
    """Run `await function(parent, *arguments)` in a process of its own."""
    # Forked from a server that has done the imports, so that a process costs milliseconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["psycopg", "jsonschema", "tests.stores.test_recovery"])
    children = []

    def spawn(function, *arguments):
        children.append(child := Child(context, function, arguments))
        return child

    yield spawn
    for child in children:
        child.kill()


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")
