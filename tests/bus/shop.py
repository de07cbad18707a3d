"""Events and messages for the tests of the bare bus."""

from hookbus import Event, Request, Slot


class Order(Event):
    item: str = "tea"
    price: Slot[float] = 10.0
    tags: Slot[tuple[str, ...]] = ()


class RushOrder(Order):
    pass


class Refund(Event):
    tool_name: str


class Add(Request[int], frozen=True):
    amount: int = 1
    delay: float = 0
