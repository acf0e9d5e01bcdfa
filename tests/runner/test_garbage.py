"""What grew old before it died is freed once there is enough of it, and not near a launch."""

import gc
import sys
import weakref

import pytest

from tickbook.maintenance.garbage import OldGarbage


class Cycle:
    def __init__(self, blocks):
        self.itself, self.weight = self, [object() for _ in range(blocks)]


@pytest.fixture(autouse=True)
def no_other_collection():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def litter(share):
    return weakref.ref(Cycle(int(sys.getallocatedblocks() * share)))


@pytest.mark.parametrize(
    ("share", "busy", "freed"),
    [(0.05, False, False), (0.15, False, True), (0.15, True, False), (0.25, True, True)],
)
async def test_more_garbage_is_borne_near_a_launch_but_not_without_end(share, busy, freed):
    garbage = OldGarbage(lambda: busy)
    dead = litter(share)
    await garbage.collect_if_grown()
    assert (dead() is None) == freed


async def test_what_is_alive_is_not_searched_again():
    garbage = OldGarbage(lambda: False)
    alive = Cycle(sys.getallocatedblocks() // 4)
    await garbage.collect_if_grown()
    dead = litter(0.01)
    await garbage.collect_if_grown()
    assert alive.weight and dead() is not None
