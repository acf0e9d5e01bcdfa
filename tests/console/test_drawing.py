from datetime import UTC, datetime, timedelta

import pytest

from api.console.drawing import timeline
from api.models.replies import Coverage, Entry, Segment
from tickbook.core.timing.zones import zone

START = datetime(2026, 3, 28, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def segment(start, end, status="covered", epoch=1):
    start, end, is_hole = START + start * HOUR, START + end * HOUR, status == "hole"
    entry = Entry(
        id=str(start),
        kind="tick",
        window_start=start,
        window_end=end,
        epoch=epoch,
        state="MISSED" if is_hole else "SUCCEEDED",
        reason=None,
        origin=None,
        attempts=[],
        status=status,
        late=False,
        needs_recovery=is_hole,
    )
    return Segment(start=start, end=end, status=status, entry=entry)


def drawn(hours, segments=(), exact=True):
    coverage = Coverage(
        from_=START,
        to=START + hours * HOUR,
        complete=False,
        covered_until=START,
        holes=0,
        exact=exact,
        segments=list(segments),
    )
    return timeline(coverage, zone("Europe/Berlin"))


@pytest.mark.parametrize(
    ("exact", "blocks"),
    [(True, [(0, 10), (10, 40), (60, 40), (50, 10)]), (False, [(0, 50), (60, 40), (50, 10)])],
)
def test_a_block_is_as_wide_as_its_window_and_holes_lie_on_top(exact, blocks):
    segments = [segment(0, 1), segment(1, 5), segment(5, 6, "hole"), segment(6, 10, epoch=2)]
    figure = drawn(10, segments, exact)
    assert [(block.x, block.width) for block in figure.blocks] == blocks
    assert figure.epochs == [(60, "Epoch 2")]


def test_the_axis_follows_the_viewers_clock_across_a_change():
    hours_in = {text: round(x * 24 / 100) for x, text in drawn(24).axis}
    assert (hours_in["Mar 29"], hours_in["03:00"], hours_in["06:00"]) == (11, 13, 16)
