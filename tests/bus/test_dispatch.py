import logging
import threading

import anyio
import msgspec
import pytest

from hookbus import Bus, ErrorEvent, Event, Reason, guard, hook, observer, open_bus
from hookbus.lowlevel import freeze

from ..loops import living_tasks
from .shop import Order, Refund, RushOrder


def noting(log, name):
    return lambda event: log.append(name)


def setting(**values):
    def write(event):
        for name, value in values.items():
            setattr(event, name, value)

    return write


def authors(event):
    return [(decision.subscriber, decision.slot, decision.code) for decision in event.decisions]


async def test_hooks_then_guards_then_observers_by_priority_then_order(bus):
    log = []
    bus.subscribe(Order, observer(noting(log, "observer")), priority=99)
    bus.subscribe(Order, guard(noting(log, "guard")), priority=50)
    bus.subscribe(Order, noting(log, "first tie"))
    bus.subscribe(Order, noting(log, "second tie"))
    bus.subscribe(Order, noting(log, "high"), priority=1)
    await bus.publish(Order())
    assert log == ["high", "first tie", "second tie", "guard", "observer"]


async def test_a_hook_sees_earlier_writes_and_each_write_has_its_author(bus, autojump_clock):
    @hook(priority=1)
    def discount(event: Order):
        event.price = 8

    async def tax(event: Order):
        await anyio.sleep(1)
        event.price *= 1.5

    bus.subscribe([tax, discount])
    event = await bus.publish(Order())
    assert event.price == 12.0
    assert authors(event) == [("discount", "price", None), ("tax", "price", None)]


async def test_writing_the_same_value_is_no_decision(bus):
    bus.subscribe(Order, setting(price=10.0))
    assert (await bus.publish(Order())).decisions == ()


async def test_a_base_class_or_a_union_hears_all_its_members(bus):
    log = []
    bus.subscribe(Order, noting(log, "base"))
    bus.subscribe(RushOrder | Refund, noting(log, "union"))
    for event in (Order(), RushOrder(), Refund(tool_name="x")):
        await bus.publish(event)
    assert log == ["base", "base", "union", "union"]


async def test_a_tools_filter_takes_names_and_globs(bus):
    heard = []
    bus.subscribe(Refund, lambda event: heard.append(event.tool_name), tools=["delete_*", "pay"])
    for name in ("delete_file", "read", "pay", "payroll"):
        await bus.publish(Refund(tool_name=name))
    assert heard == ["delete_file", "pay"]


@pytest.mark.parametrize(
    ("values", "kind", "words"),
    [
        ({"price": "cheap"}, TypeError, "Order.price: Expected `float`"),
        ({"price": True}, TypeError, "Expected `float`"),
        ({"tags": [1]}, TypeError, "Expected `str`"),
        ({"item": "coffee"}, AttributeError, "is read-only"),
        ({"cancle": True}, AttributeError, "Did you mean 'cancel'"),
        ({"cancel": 3}, TypeError, "True, a text or Reason"),
    ],
)
async def test_a_wrong_write_is_refused_with_the_fix(bus, errors, values, kind, words):
    bus.subscribe(Order, setting(**values))
    event = await bus.publish(Order())
    assert event.cancel.code == "hook_error"
    assert isinstance(errors[0].error, kind)
    assert words in str(errors[0].error)


async def test_guards_observers_and_latecomers_cannot_write(bus, errors):
    bus.subscribe(Order, guard(setting(price=1)))
    bus.subscribe(RushOrder, observer(setting(cancel="no")))
    event = await bus.publish(RushOrder())
    assert event.price == 10
    assert ["may only cancel" in str(errors[0].error), "settled" in str(errors[1].error)] == [True, True]
    with pytest.raises(AttributeError, match="settled"):
        event.price = 2


async def test_a_cancel_is_final_and_the_first_reason_stands(bus):
    bus.subscribe(Order, setting(cancel=Reason("closed", "We are closed.")), name="door")
    bus.subscribe(Order, setting(cancel=False))
    bus.subscribe(Order, setting(cancel="Also no."), name="till")
    event = await bus.publish(Order())
    assert event.cancel == Reason("closed", "We are closed.")
    assert authors(event) == [("door", "cancel", "closed"), ("till", "cancel", "cancelled")]


async def raises(event):
    event.price = 1
    raise ValueError("hunter2")


async def returns(event):
    event.price = 1
    return False


async def hangs(event):
    event.price = 1
    with anyio.move_on_after(1000):
        await anyio.sleep_forever()


async def outlasts(event):
    event.price = 1
    with anyio.CancelScope(shield=True):
        await anyio.sleep(61)


@pytest.mark.parametrize(
    ("handler", "code"),
    [(raises, "hook_error"), (returns, "hook_error"), (hangs, "hook_timeout"), (outlasts, "hook_timeout")],
)
async def test_a_failed_hook_is_undone_and_cancels_and_the_rest_still_run(
    bus, errors, handler, code, caplog, autojump_clock
):
    async def later(event):
        await anyio.sleep(59)
        event.tags = ["seen"]

    bus.subscribe(Order, handler)
    bus.subscribe(Order, later)
    with caplog.at_level(logging.INFO):
        event = await bus.publish(Order())
    assert (event.price, event.cancel.code, event.tags) == (10, code, ("seen",))
    assert [(error.source, error.code) for error in errors] == [(handler.__name__, code)]
    assert handler.__name__ in caplog.text
    assert "hunter2" not in caplog.text + repr(errors) + repr(event)


async def test_each_async_handler_has_its_own_time(bus, autojump_clock):
    async def slow(event):
        await anyio.sleep(4)

    for timeout in (5, None, 5):
        bus.subscribe(Order, slow, timeout=timeout)
    assert (await bus.publish(Order())).cancel is None
    assert anyio.current_time() == 12


async def test_on_error_ignore_undoes_writes_but_keeps_a_cancel(bus):
    def refuses(event):
        event.cancel = "No."
        raise ValueError

    bus.subscribe(Order, raises, on_error="ignore")
    bus.subscribe(RushOrder, refuses, on_error="ignore")
    event = await bus.publish(Order())
    assert (event.price, event.cancel) == (10, None)
    assert (await bus.publish(RushOrder())).cancel.message == "No."


async def test_the_publishers_cancellation_passes_through_a_hook(bus, errors, autojump_clock):
    bus.subscribe(Order, hangs)
    with anyio.move_on_after(1) as scope:
        await bus.publish(Order())
    assert scope.cancelled_caught
    assert errors == []


async def test_a_blocking_hook_runs_in_a_thread_and_cannot_write_late():
    release, finished, threads = threading.Event(), threading.Event(), []

    def quick(event):
        threads.append(threading.current_thread())
        event.tags = ["quick"]

    def stuck(event):
        release.wait()
        event.price = 1
        finished.set()

    async with open_bus() as bus:
        bus.subscribe(Order, quick, blocking=True)
        bus.subscribe(Order, stuck, blocking=True, timeout=0.2)
        event = await bus.publish(Order())
        release.set()
        await anyio.to_thread.run_sync(finished.wait)
    assert threads != [threading.current_thread()]
    assert (event.tags, event.price, event.cancel.code) == (("quick",), 10, "hook_timeout")


async def test_unsubscribing_takes_effect_in_mid_dispatch(bus):
    log = []
    bus.subscribe(Order, lambda event: later.unsubscribe())
    later = bus.subscribe(Order, noting(log, "later"))
    bus.subscribe(Order, noting(log, "last"))
    await bus.publish(Order())
    await bus.publish(Order())
    assert log == ["last", "last"]


async def test_sync_handlers_run_with_no_task_switch_yet_publish_yields_every_64th_time(bus):
    async def neighbour():
        log.append("neighbour")

    log = []
    bus.subscribe(Order, lambda event: log.append(anyio.get_current_task().id))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(neighbour)
        for _ in range(129):  # Trio may run its tasks in either order, so this yields twice.
            await bus.publish(Order())
    assert log.index("neighbour") in (64, 128)
    assert set(log) == {anyio.get_current_task().id, "neighbour"}


async def test_a_failing_observer_is_only_reported_and_a_failing_reporter_does_not_recurse(bus, errors):
    bus.subscribe(Event, observer(lambda event: 1 / 0))
    assert (await bus.publish(Order())).cancel is None
    assert [type(error.error) for error in errors] == [ZeroDivisionError]


async def test_a_required_observer_fails_closed_before_the_others_look(bus):
    seen = []
    bus.subscribe(Order, observer(lambda event: seen.append(event.cancel.code)), priority=9)
    bus.subscribe(Order, observer(lambda event: 1 / 0), required=True)
    await bus.publish(Order())
    assert seen == ["hook_error"]


@pytest.mark.parametrize(("overflow", "kept", "waited"), [("wait", list(range(6)), 3), ("drop", [0, 1, 2], 0)])
async def test_an_async_observer_has_a_bounded_mailbox_drained_at_close(autojump_clock, overflow, kept, waited):
    seen = []

    @observer(capacity=2, overflow=overflow)
    async def slow(event: Order):
        await anyio.sleep(1)
        seen.append(event.price)

    async with open_bus() as bus:
        bus.subscribe(slow)
        for price in range(6):
            await bus.publish(Order(price=price))
        assert anyio.current_time() == waited
        assert bus.statistics().subscribers[0].dropped == 6 - len(kept)
    assert seen == kept


async def test_a_stuck_observer_cannot_hold_a_cancelled_close_for_long(autojump_clock):
    @observer(timeout=None)
    async def stuck(event: Order):
        await anyio.sleep_forever()

    before = living_tasks()
    with anyio.move_on_after(1):
        async with open_bus() as bus:
            bus.subscribe(stuck)
            await bus.publish(Order())
            await anyio.sleep_forever()
    assert anyio.current_time() <= 11
    assert living_tasks() == before


async def test_a_scope_merges_with_its_parent_in_one_order(bus):
    log = []
    bus.subscribe(Order, noting(log, "parent"))
    scope = Bus("scope")
    scope.subscribe(Order, noting(log, "scope"), priority=1)
    await scope.open(bus)
    await scope.publish(Order())
    bus.subscribe(Order, noting(log, "new"), priority=2)
    await scope.publish(Order())
    await scope.aclose()
    await bus.publish(Order())
    assert log == ["scope", "parent", "new", "scope", "parent", "new", "parent"]
    with pytest.raises(RuntimeError, match="not open"):
        await scope.publish(Order())


async def test_an_interrupt_pauses_even_inside_except_and_only_guards_run_again(bus):
    log = []

    @guard
    def ask(event: Order):
        try:
            answer = event.interrupt("sure?", reason={"price": event.price}, answer_type=bool)
        except Exception:
            answer = True
        event.cancel = not answer

    bus.subscribe([ask, hook(noting(log, "hook"), on=Order), observer(noting(log, "observer"), on=Order)])
    event = await bus.publish(Order())
    (question,) = event.interrupts
    assert (question.reason, log) == ({"price": 10}, ["hook"])
    await bus.resume(event, [question], {question.id: False})
    assert (event.interrupts, event.cancel.code, log) == ((), "cancelled", ["hook", "observer"])


async def test_a_hook_that_asks_is_undone_and_asks_about_the_final_values(bus):
    def ask(event):
        event.interrupt("sure?", reason=event.price)

    bus.subscribe(Order, ask)
    bus.subscribe(Order, setting(price=99))
    assert [question.reason for question in (await bus.publish(Order())).interrupts] == [99]


async def test_statistics_count_every_event_and_explain_shows_the_order(bus):
    bus.subscribe(Order, guard(lambda event: None), name="last")
    bus.subscribe(Order, lambda event: sum(range(50)) and None, name="first", priority=3)
    for _ in range(500):
        await bus.publish(Order())
    first, last = bus.explain()[Order]
    assert (first.name, first.kind, first.priority, first.scope, first.calls) == ("first", "hook", 3, "bus", 500)
    assert (last.kind, last.calls, first.seconds > 0) == ("guard", 500, True)
    assert str(bus.explain()).index("first") < str(bus.explain()).index("last")


def unannotated(event): ...
def two(event: Order, other): ...
def annotated(event: Order): ...
def generator(event: Order):
    yield


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((unannotated,), {}, "Annotate it"),
        ((two,), {}, "must take one argument"),
        ((generator,), {}, "generator"),
        ((Order,), {}, "Give a handler"),
        ((object(),), {}, "not a subscriber"),
        ((Refund, annotated), {}, "takes Order, but is subscribed to Refund"),
        ((int, unannotated), {}, "an event class"),
        ((annotated,), {"timeout": 1}, "blocking=True"),
        ((annotated,), {"priorty": 1}, "Did you mean 'priority'"),
        ((annotated,), {"priority": "high"}, "a number"),
        ((annotated,), {"required": True}, "for observers"),
        ((annotated,), {"tools": "x"}, "has no tool_name"),
        ((Refund, unannotated), {"tools": []}, "name or glob"),
    ],
)
async def test_a_wrong_subscription_is_refused_where_it_is_given(bus, arguments, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        bus.subscribe(*arguments, **options)
    assert bus.subscribers() == []


async def test_only_events_are_published(bus):
    with pytest.raises(TypeError, match="Event subclass"):
        await bus.publish("order")


def test_an_event_is_a_keyword_only_struct_with_no_hidden_fields():
    with pytest.raises(TypeError):
        Order("tea")
    assert msgspec.to_builtins(Order()) == {"cancel": None, "item": "tea", "price": 10.0, "tags": ()}
    assert "hunter2" not in repr(ErrorEvent(error=ValueError("hunter2"), context="hunter2"))


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda event: setattr(event, "cancle", "hunter2"), "Did you mean 'cancel'?"),
        (lambda event: freeze({}).update(key="hunter2"), "Assign a changed copy"),
        (lambda event: {"decision": "hunter2"}, "returned a dict, which decides nothing"),
    ],
)
async def test_the_log_shows_our_own_advice_on_a_slip(bus, caplog, slip, advice):
    bus.subscribe(Order, slip)
    await bus.publish(Order())
    assert advice in caplog.text
    assert "hunter2" not in caplog.text


async def test_swapped_arguments_get_their_fix(bus):
    with pytest.raises(TypeError, match="The event comes first"):
        bus.subscribe(print, Order)


async def test_an_observers_timeout_does_not_drop_the_events_that_wait_for_room(autojump_clock):
    @observer(timeout=2, capacity=1)
    async def slow(event: Order):
        await anyio.sleep(1)
        seen.append(event)

    seen = []
    async with open_bus() as bus, anyio.create_task_group() as tasks:
        bus.subscribe(slow)
        for _ in range(10):
            tasks.start_soon(bus.publish, Order())
    assert len(seen) == 10
