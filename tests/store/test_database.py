import anyio
import pytest

from hermesd.core.errors import StorageError
from hermesd.store.database import Database


@pytest.fixture
async def database(tmp_path):
    database = await Database.open(tmp_path / "sessions.db")
    yield database
    await database.close()


def marking(*names):
    return "INSERT INTO marks VALUES (?, 0, 0)", [(name,) for name in names]


async def names(database):
    return "".join(name for (name,) in await database.read("SELECT name FROM marks ORDER BY name"))


async def test_a_cancelled_write_is_whole_and_close_waits_for_it(database):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await database.write(marking("a"), marking("b", "c"))
    async with anyio.create_task_group() as group:
        group.start_soon(database.write, marking("d"), marking("e"))
        group.start_soon(database.close)
    again = await Database.open(database.path)
    found = await names(again)
    await again.close()
    assert found == "abcde"


@pytest.mark.parametrize("statements", [[marking("a"), marking("a")], [marking("a", "b", "a")]])
async def test_a_failed_write_leaves_nothing_and_no_read_sees_part_of_it(database, statements):
    async def write():
        with pytest.raises(StorageError, match="Cannot save"):
            await database.write(*statements)

    async with anyio.create_task_group() as group:
        group.start_soon(write)
        assert [await names(database) for _ in range(10)] == [""] * 10
    await database.write(marking("x"), marking("y"))
    assert await names(database) == "xy"
