from tickbook.runner.slots import Slots


def granted(slots):
    return [slot.granted.is_set() for slot in slots]


def test_a_free_slot_goes_to_the_schedule_with_the_fewest_runs():
    slots = Slots(2)
    busy = [slots.ask("busy", scheduled=True) for _ in range(4)]
    quiet = slots.ask("quiet", scheduled=True)
    slots.give_back(busy[0])
    assert granted([*busy[2:], quiet]) == [False, False, True]
    slots.give_back(quiet)
    assert granted(busy[2:]) == [True, False]


def test_a_backfill_leaves_room_for_ticks():
    slots = Slots(4)
    backfill = [slots.ask("a", scheduled=False) for _ in range(10)]
    assert sum(granted(backfill)) == 3
    assert granted([slots.ask("b", scheduled=True)]) == [True]


def test_a_run_that_gives_up_waiting_takes_no_slot():
    slots = Slots(1)
    first, second, third = (slots.ask(name, scheduled=True) for name in "abc")
    slots.give_back(second)
    slots.give_back(first)
    assert granted([second, third]) == [False, True]
