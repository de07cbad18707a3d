"""A connection drops. It is restarted with the actor below it, and the messages that wait meanwhile are not lost."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hookbus import Actor, ActorFailedEvent, Bus, Request, observer, open_bus, receive


class Price(Request[int], frozen=True):
    item: str


class Connection(Actor):
    on_failure = "restart"  # An exception in a handler leaves the lifespan, and enters it again.
    connections = 0

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self.connections += 1
        print(f"connection {self.connections} is open")
        try:
            yield
        finally:
            print(f"connection {self.connections} is closed")

    @receive
    async def price(self, request: Price) -> int:
        if request.item == "pears" and self.connections == 1:
            raise ConnectionResetError
        return len(request.item)


class Quotes(Actor):
    """A child of the connection, since its cache is only good for one."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def on_spawn(self, bus: Bus) -> None:
        self.bus, self.cache = bus, dict[str, int]()
        print("the cache is empty")

    @receive
    async def quote(self, request: Price) -> int:
        if request.item not in self.cache:
            self.cache[request.item] = await self.bus.ask(self.connection, request)
        return self.cache[request.item]


class Shop(Actor):
    async def on_spawn(self, bus: Bus) -> None:
        connection = await bus.spawn(Connection(), parent=self)
        self.quotes = await bus.spawn(Quotes(connection), parent=connection)


@observer
def watch(event: ActorFailedEvent) -> None:
    print(f"{event.actor} failed with {type(event.error).__name__}; restarting: {event.restarting}")


async def main() -> None:
    async with open_bus() as bus:
        bus.subscribe(watch)
        shop = await bus.spawn(Shop())
        failures = 0
        for item in ["figs", "pears", "pears"]:
            try:
                print(f"{item} cost {await bus.ask(shop.quotes, Price(item))}")
            except ConnectionResetError:
                failures += 1
        print(f"{failures} request failed")


if __name__ == "__main__":
    asyncio.run(main())
