"""A home that has lost one of its keys writes no wrong one, and names the remedy."""

import pytest

from tests.operations.operating import tickbook
from tests.support import wait_for
from tests.support.client import SELDOM, Api


def refusal(stack):
    seen = len(stack.output())
    assert stack.launch().process.wait(120) != 0
    return stack.output()[seen:]


@pytest.mark.slow
def test_each_lost_key_has_a_remedy_that_works(new_stack):
    stack = new_stack()
    api, home = Api(stack), stack.home
    schedule = api.create(**SELDOM)
    (first_key,) = api.all("/keys")
    spare = Api(stack, api.post("/keys")["token"])
    spare.call("DELETE", f"/keys/{first_key['id']}")
    stack.stop()

    password_file = home.path / "postgres/password"
    password_file.unlink()
    assert "tickbook reset-database-password" in refusal(stack)
    assert not password_file.exists()
    tickbook(stack.env, "reset-database-password")

    kept = home.secret_key_file.rename(home.path / "kept")
    assert "set TICKBOOK_SECRET_KEY" in refusal(stack)
    assert not home.secret_key_file.exists()
    kept.rename(home.secret_key_file)

    stack.start()
    wait_for(lambda: "owner-token" in stack.output())
    token = tickbook(stack.env, "owner-token").stdout.strip()
    assert Api(stack, token).schedule(schedule)["state"] == "ACTIVE"
