"""A process must not act on what a later version of Tickbook has stored."""

import pytest
from pydantic import ValidationError

from tests.support.world import World, at, terms
from tickbook.core.state import State


@pytest.mark.parametrize(
    ("known", "later"),
    [('"version":2', '"version":3'), ('"retries":0', '"retries":0,"only_on_sundays":true')],
)
def test_a_later_state_or_later_terms_are_refused(known, later):
    stored = World(at("00:00"), terms("1h")).state.model_dump_json()
    assert State.model_validate_json(stored)
    with pytest.raises(ValidationError):
        State.model_validate_json(stored.replace(known, later))
