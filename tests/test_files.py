"""The file tools, called as an agent calls them."""

import os

import pytest

from actors import Agent
from actors.files import file_tools
from actors.testing import ScriptedModel, call


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "outside.txt").write_text("private")
    folder = tmp_path / "work"
    (folder / "docs").mkdir(parents=True)
    (folder / "docs/a.txt").write_text("one\ntwo\n")
    return folder


async def use(folder, name, **input):
    async with Agent(ScriptedModel([call(name, **input), "Done"]), tools=file_tools(folder, max_bytes=100)) as agent:
        (made,) = (await agent.invoke("Go")).tool_calls
    return made.result


async def test_a_file_can_be_written_listed_read_and_deleted(folder):
    await use(folder, "write_file", path="new/deep/é.txt", content="Grüße\n")
    assert (await use(folder, "list_files")).text == "docs/\nnew/"
    assert (await use(folder, "list_files", path="new/deep/")).text == "é.txt"
    assert (await use(folder, "read_file", path="new/deep/é.txt")).text == "Grüße\n"
    await use(folder, "delete_file", path="new/deep/é.txt")
    assert (await use(folder, "list_files", path="new/deep")).text == "(the folder is empty)"


@pytest.mark.parametrize("name", ["list_files", "read_file", "write_file", "delete_file"])
@pytest.mark.parametrize(
    "path",
    ["..", "../outside.txt", "docs/../../outside.txt", "{}/outside.txt", "file", "up/outside.txt", "up", "broken"],
)
async def test_no_tool_leaves_the_folder(folder, name, path):
    (folder / "file").symlink_to("../outside.txt")
    (folder / "up").symlink_to("..")
    (folder / "broken").symlink_to("../new.txt")
    result = await use(folder, name, path=path.format(folder.parent), **{"content": "x"} if "write" in name else {})
    assert result.is_error and ("out of the workspace" in result.text or "links are not followed" in result.text)
    assert sorted(os.listdir(folder.parent)) == ["outside.txt", "work"]
    assert (folder.parent / "outside.txt").read_text() == "private"


@pytest.mark.parametrize("path", ["./docs/a.txt", "docs//a.txt", "docs/./a.txt", "docs/a.txt/", "alias/a.txt"])
async def test_a_file_has_no_second_name_to_slip_past_a_guard(folder, path):
    (folder / "alias").symlink_to("docs")
    assert (await use(folder, "read_file", path=path)).is_error


async def test_a_write_keeps_the_mode_and_leaves_a_hard_links_other_name_alone(folder):
    os.link(folder.parent / "outside.txt", folder / "twin.txt")
    (folder / "twin.txt").chmod(0o750)
    await use(folder, "write_file", path="twin.txt", content="new")
    assert ((folder / "twin.txt").read_text(), (folder / "twin.txt").stat().st_mode & 0o777) == ("new", 0o750)
    assert (folder.parent / "outside.txt").read_text() == "private"
    assert sorted(os.listdir(folder)) == ["docs", "twin.txt"]


@pytest.mark.parametrize(
    "saved",
    [b"\xef\xbb\xbftea,3\r\ncake,4\r\n", b"tea,3\rcake,4", b"\r\ntea,3\r\n\ncake,4\n\r\n", b"\xef\xbb\xbftea,3"],
)
async def test_an_edit_leaves_the_line_ends_and_the_byte_order_mark(folder, saved):
    (folder / "prices.csv").write_bytes(saved)
    read = (await use(folder, "read_file", path="prices.csv")).text
    await use(folder, "write_file", path="prices.csv", content=read.replace("3", "5"))
    assert (folder / "prices.csv").read_bytes() == saved.replace(b"3", b"5")


async def test_line_ends_that_the_model_writes_out_are_meant(folder):
    await use(folder, "write_file", path="docs/a.txt", content="one\r\ntwo\n")
    assert (folder / "docs/a.txt").read_bytes() == b"one\r\ntwo\n"


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbfone\ntwo\n", b"one\r\ntwo\r\n", b"one\rtwo\r"])
async def test_a_bom_or_other_line_ends_read_as_the_clean_file(folder, saved):
    (folder / "saved.txt").write_bytes(saved)
    assert (await use(folder, "read_file", path="saved.txt")).text == "one\ntwo\n"


@pytest.mark.parametrize("saved", [b"\x89PNG\r\n", "hi".encode("utf-16"), "hi".encode("utf-16-le"), b"caf\xe9"])
async def test_a_file_that_is_not_utf8_text_is_named_as_such(folder, saved):
    (folder / "saved").write_bytes(saved)
    result = await use(folder, "read_file", path="saved")
    assert result.is_error and "UTF-8" in result.text


@pytest.mark.parametrize(
    ("name", "input", "message"),
    [
        ("read_file", {"path": "big"}, "101 bytes, and the limit is 100"),
        ("write_file", {"path": "docs/a.txt", "content": "é" * 51}, "102 bytes, and the limit is 100"),
        ("read_file", {"path": "missing"}, "No such file"),
        ("read_file", {"path": "pipe"}, "not an ordinary file"),
        ("read_file", {"path": "a\0b"}, "null"),
        ("delete_file", {"path": "docs"}, "is a folder"),
        ("write_file", {"path": ".", "content": ""}, "is a folder"),
        ("list_files", {"path": "big"}, "Not a directory"),
    ],
)
async def test_a_refusal_names_its_cause_and_loses_nothing(folder, name, input, message):
    (folder / "big").write_text("x" * 101)
    os.mkfifo(folder / "pipe")
    result = await use(folder, name, **input)
    assert result.is_error and message in result.text and str(folder) not in result.text
    assert (folder / "docs/a.txt").read_text() == "one\ntwo\n"


async def test_a_long_listing_says_what_it_left_out(folder):
    for n in range(1002):
        (folder / f"f{n}").touch()
    lines = (await use(folder, "list_files")).text.splitlines()
    assert (len(lines), lines[-1]) == (1001, "(and 3 more: a listing stops at 1000)")


async def test_the_folder_itself_may_be_reached_through_a_link(folder):
    (folder.parent / "shortcut").symlink_to(folder)
    assert (await use(folder.parent / "shortcut", "read_file", path="docs/a.txt")).text == "one\ntwo\n"


def test_a_missing_folder_is_refused_at_once(tmp_path):
    with pytest.raises(NotADirectoryError, match="not a folder"):
        file_tools(tmp_path / "missing")
