"""Once a tool has returned, its call is never an error because of what it returned."""

import collections
import dataclasses
import datetime
import decimal
import http
import ipaddress
import itertools
import json
import sqlite3
import threading

import attrs
import msgspec
import numpy
import pandas
import pydantic
import pytest
import sqlalchemy
from sqlalchemy import orm

from actors import tool
from hookbus import Image, Text, ToolResult

from .support import at_once


class Account(pydantic.BaseModel):
    number: int = pydantic.Field(alias="no")
    password: pydantic.SecretStr
    audit: str = pydantic.Field("private", exclude=True)


@dataclasses.dataclass
class Reading:
    values: object


@attrs.define
class Wrapped:
    inner: object


class Sheet(msgspec.Struct, tag=True, rename="camel"):
    cell_values: object


class Chart(pydantic.BaseModel):
    values: object


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def cycle():
    items = [1]
    items.append(items)
    return items


def failing():
    yield 1
    raise OSError("gone")


async def returning(make):
    ended = await at_once(tool(lambda: make(), name="give"), {})
    assert ended.status == "ok"
    return ended.result


@pytest.mark.parametrize(
    ("make", "plain"),
    [
        (lambda: [Account(no=7, password="hunter2")], [{"no": 7, "password": "**********"}]),
        (lambda: Wrapped(Reading(numpy.arange(2))), {"inner": {"values": [0, 1]}}),
        (lambda: {numpy.int64(1): numpy.float32(0.5), (1, 2): numpy.bool_(True)}, {"1": 0.5, "[1,2]": True}),
        (lambda: [numpy.datetime64("2030-01-02T03:04:05.000000000")], ["2030-01-02T03:04:05.000000000"]),
        (lambda: pandas.DataFrame({"n": range(100)}), [{"n": n} for n in range(100)]),
        (lambda: pandas.Series([1.5, None], index=["a", "b"]), {"a": 1.5, "b": None}),
        (lambda: [pandas.Timestamp(datetime.datetime(2030, 1, 2))], ["2030-01-02T00:00:00"]),
        (lambda: Sheet(numpy.arange(1)), {"type": "Sheet", "cellValues": [0]}),
        (lambda: Chart(values=numpy.arange(1)), {"values": [0]}),
        (lambda: [decimal.Decimal("1.10"), http.HTTPStatus.OK, b"a"], ["1.10", 200, "YQ=="]),
        (lambda: {"a": 1}.items(), [["a", 1]]),
        (lambda: sqlite3.connect(":memory:").execute("select 1, 'a'"), [{"1": 1, "'a'": "a"}]),
        (lambda: [ipaddress.ip_address("10.0.0.1")], ["10.0.0.1"]),
        (lambda: [10**5000], [hex(10**5000)]),
        (cycle, [1, "[The same list as above.]"]),
        (failing, [1, "[The rest could not be read: OSError: gone]"]),
        (lambda: [Unprintable()], ["[The tool ran, but it returned a Unprintable, which cannot be shown.]"]),
    ],
)
async def test_a_value_reaches_the_model_as_json(make, plain):
    assert json.loads((await returning(make)).text) == plain


async def test_an_iterator_without_end_is_cut():
    items = json.loads((await returning(itertools.count)).text)
    assert items[-2:] == [9999, "[Left out: all after the first 10000 items.]"]


async def test_data_beside_an_image_becomes_text():
    chart = Image(b"\x89PNG", "image/png")
    assert (await returning(lambda: [chart, {"mean": numpy.float64(1)}])).content == (chart, Text('{"mean":1.0}'))


JOIN = "select 7 as id, 'Ann' as name, 9 as id"


def from_sqlite():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute(JOIN).fetchall()


def from_sqlalchemy():
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        return connection.execute(sqlalchemy.text(JOIN)).all()


class Record:
    """As asyncpg's, it is neither a tuple nor a mapping."""

    def keys(self):
        return iter(["id", "name", "id"])

    def __iter__(self):
        return iter([7, "Ann", 9])


class Table(orm.DeclarativeBase):
    pass


class Customer(Table):
    __tablename__ = "customers"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str]
    id_: orm.Mapped[int]


def from_psycopg():
    return [collections.namedtuple("Row", "id name id_")(7, "Ann", 9)]


ROWS = [from_sqlite, from_sqlalchemy, lambda: [Record()], lambda: [Customer(id=7, name="Ann", id_=9)]]


@pytest.mark.parametrize("rows", [*ROWS, from_psycopg, lambda: sqlite3.connect(":memory:").execute(JOIN)])
async def test_a_row_reaches_the_model_with_all_its_columns(rows):
    assert json.loads((await returning(rows)).text) == [{"id": 7, "name": "Ann", "id_": 9}]


@pytest.mark.parametrize("rows", ROWS)
def test_a_hook_can_supply_rows(rows):
    assert json.loads(ToolResult.of({"rows": rows()}).text) == {"rows": [{"id": 7, "name": "Ann", "id_": 9}]}


class Client:
    def __init__(self):
        self.password = "hunter2"


def of_a_local_class():
    class Order: ...

    return Order()


@pytest.mark.parametrize(
    "make",
    [
        Client,
        of_a_local_class,
        lambda: Chart(values=[Client()]),
        lambda: cycle,
        lambda: Client().__init__,
        threading.Lock,
    ],
)
async def test_an_object_with_nothing_to_show_is_named_to_the_model_and_in_the_log(make, caplog):
    text = (await returning(make)).text
    assert ("cannot be shown" in text, "0x" in text, "hunter2" in text) == (True, False, False)
    assert "has no JSON form" in caplog.text


async def test_a_key_in_an_objects_text_is_left_out():
    url = type("Database", (), {"__str__": lambda self: "postgres://shop:hunter2@db/orders"})()
    assert "hunter2" not in (await returning(lambda: [url])).text
