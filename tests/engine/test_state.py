import numpy as np
import pytest

from driftband.engine import state as state_module
from driftband.engine.arrays import texts
from driftband.engine.state import ARENA_PAGE, BLANK, DamagedStateError, State

NONE = np.zeros(0, np.int64)


def declared():
    state = State()
    return state, state.table("t", np.float64, (3,)), state.arena("a")


def filled(keys=600, floats=2 * ARENA_PAGE + 5):
    state, table, arena = declared()
    slots = table.slots([texts(map(str, range(keys))), np.arange(keys) % 7], keys, np.arange(keys))
    table.records[slots] = np.arange(keys)[:, None]
    arena.extend(floats)
    arena.values[:floats] = np.arange(floats)
    return state, table, arena


def test_only_written_keys_get_slots_and_in_the_order_written():
    _, table, _ = declared()
    slots = table.slots([texts("abcab"), np.zeros(5, np.int64)], 5, np.array([2, 3, 0]))
    assert slots.tolist() == [2, BLANK, 1, 2, BLANK]
    assert table.keys[1:] == [("c", 0), ("a", 0)]
    assert (table.slot(("a", 0)), table.slot(("b", 0)), table.slot(("b", 0), write=True)) == (2, BLANK, 3)


def test_keys_differ_by_any_column():
    _, table, _ = declared()
    assert table.slots([texts("aaba"), np.array([1, 2, 1, 1])], 4, np.arange(4)).tolist() == [1, 2, 3, 1]
    assert table.slots([texts("a"), np.array([2])], 1, NONE).tolist() == [2]
    assert table.slots([], 2, np.array([1])).tolist() == [4, 4]


def test_growing_keeps_what_was_written():
    _, table, arena = filled()
    table.slots([np.arange(5000)], 5000, np.arange(5000))
    start = arena.extend(10 * ARENA_PAGE)
    assert table.used[:601, 0].tolist() == [*range(600), 0]
    assert not table.records[BLANK].any()
    assert arena.values[: start + 1].tolist() == [*range(start), 0]


def test_pages_restore_everything():
    state, table, arena = filled()
    copy, copied_table, copied_arena = declared()
    copy.load(state.pages())
    assert (copied_table.keys, copy.size()) == (table.keys, state.size())
    assert (copied_table.used == table.used).all()
    assert (copied_arena.values[: len(arena)] == arena.values[: len(arena)]).all()
    assert not list(copy.take_changes())


def test_changes_are_only_the_pages_touched_and_bring_a_copy_up_to_date():
    state, table, arena = filled()
    copy = declared()[0]
    copy.load(state.take_changes())
    table.records[table.slot(("300", 6), write=True)] = -1
    table.slot(("new", 0), write=True)
    arena.extend(3)

    changes = list(state.take_changes())
    assert [page[:2] for page in changes] == [("t", 1), ("t", 2), ("a", 2)]
    copy.load(changes)
    assert list(copy.pages()) == list(state.pages())
    assert not list(state.take_changes())


@pytest.mark.parametrize("name", ["t", "a"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda pages: [pages[0]._replace(data=pages[0].data[:-1] + b"!")], "checksum"),
        (lambda pages: [pages[0]._replace(data=b"")], "cannot be read"),
        (lambda pages: [pages[0], pages[2]], "missing"),
        (lambda pages: [pages[0]._replace(table="other")], "'other'"),
    ],
)
def test_damage_is_reported(name, damage, message):
    pages = [page for page in filled()[0].pages() if page.table == name]
    with pytest.raises(DamagedStateError, match=message):
        declared()[0].load(damage(pages))


def test_another_format_is_refused(monkeypatch):
    pages = list(filled()[0].pages())
    monkeypatch.setattr(state_module, "FORMAT", state_module.FORMAT + 1)
    with pytest.raises(DamagedStateError, match="format"):
        declared()[0].load(pages)


def test_records_of_another_size_are_refused():
    other = State()
    other.table("t", np.float64, (4,))
    with pytest.raises(DamagedStateError):
        other.load(page for page in filled()[0].pages() if page.table == "t")


def test_a_lost_last_page_shows_in_the_size():
    state, copy = filled()[0], declared()[0]
    copy.load(list(state.pages())[:-1])
    assert copy.size() < state.size()


def test_a_name_is_declared_once():
    with pytest.raises(ValueError, match="twice"):
        declared()[0].arena("t")
