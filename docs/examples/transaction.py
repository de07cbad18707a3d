"""A SQLite transaction round each call of a tool. If the tool raises half way, what it wrote is rolled back."""

import asyncio
import sqlite3
import tempfile
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path

from actors import query, tool
from actors.testing import ScriptedModel, call
from hookbus import Actor, BeforeToolCallEvent, around


class Bank(Actor):
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.turn = asyncio.Lock()  # Agents may share the bank, and a connection holds one transaction at a time.

    # It is entered after the guards, so no transaction is open while a person thinks about an approval.
    @around(tools="transfer")
    async def transaction(self, event: BeforeToolCallEvent) -> AsyncIterator[None]:
        async with self.turn:
            self.database.execute("BEGIN IMMEDIATE")
            with self.database:  # It commits, or rolls back if the tool raises or is cancelled.
                yield

    @tool
    async def transfer(self, source: str, target: str, amount: int) -> str:
        """Move money between two accounts."""
        self.add(source, -amount)
        self.add(target, amount)
        return f"Moved {amount} from {source} to {target}."

    def add(self, name: str, amount: int) -> None:
        if not self.database.execute(
            "UPDATE accounts SET balance = balance + ? WHERE name = ?", (amount, name)
        ).rowcount:
            raise LookupError(f"There is no account named {name}.")


async def main() -> None:
    model = ScriptedModel(
        [
            call("transfer", source="ann", target="bob", amount=30),
            call("transfer", source="ann", target="eve", amount=50),  # Ann is debited before this fails.
            call("transfer", source="bob", target="ann", amount=500),
            "One transfer went through.",
        ]
    )
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(path := Path(folder, "bank.db"), isolation_level=None)) as database:
            database.execute("CREATE TABLE accounts (name TEXT PRIMARY KEY, balance INTEGER CHECK (balance >= 0))")
            database.execute("INSERT INTO accounts VALUES ('ann', 100), ('bob', 0)")
            result = await query("Make the transfers.", model=model, tools=[Bank(database)])
        for made in result.tool_calls:
            print(f"{made.status}: {made.result.text}")
        with closing(sqlite3.connect(path)) as reopened:
            print("balances:", dict(reopened.execute("SELECT name, balance FROM accounts")))


if __name__ == "__main__":
    asyncio.run(main())
