"""The bus with no agent: an event of your own passes a hook and a guard, and an actor keeps the stock."""

import asyncio

from hookbus import Actor, Event, Reason, Request, Slot, guard, hook, open_bus, receive


class Order(Event):
    units: int
    price: Slot[float]  # Hooks may write a slot. The other fields are read-only.


@hook
def bulk_discount(order: Order) -> None:
    if order.units >= 5:
        order.price *= 0.9


@guard
def keep_a_margin(order: Order) -> None:
    if order.price < 15:
        order.cancel = Reason("below_cost", f"{order.price:.2f} is below cost")


class Take(Request[bool], frozen=True):
    """A message whose reply is a bool."""

    units: int


class Stock(Actor):
    """Takes one message at a time, so it needs no lock and cannot sell a unit twice."""

    def __init__(self, units: int) -> None:
        self.units = units

    @receive
    def take(self, request: Take) -> bool:
        if request.units > self.units:
            return False
        self.units -= request.units
        return True


async def main() -> None:
    async with open_bus() as bus:
        bus.subscribe([bulk_discount, keep_a_margin])
        stock = await bus.spawn(Stock(10))
        for units, price in [(6, 20.0), (5, 16.0), (5, 20.0), (4, 20.0)]:
            order = await bus.publish(Order(units=units, price=price))
            if order.cancel:
                print(f"{units} units: {order.cancel}")
            elif await bus.ask(stock, Take(order.units)):
                print(f"{units} units: sold at {order.price:.2f}")
            else:
                print(f"{units} units: out of stock")


if __name__ == "__main__":
    asyncio.run(main())
