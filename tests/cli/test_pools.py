from tests.support.client import SELDOM, unique


def test_a_pool_is_set_joined_left_and_deleted(cli, api):
    pool, schedule = unique(), api.create(**SELDOM)
    assert f"no pool is called {pool}" in cli.refused("schedule", "edit", schedule, "--pool", pool)
    cli("pool", "set", pool, "3")
    assert cli.json("schedule", "edit", schedule, "--pool", pool)["pool"] == pool
    assert [pool, "3", "0", "0"] in map(str.split, cli("pool", "list").stdout.splitlines())
    assert "the size 3, with 0 running" in cli("pool", "show", pool).stdout
    assert api.schedule(schedule)["name"] in cli.refused("pool", "delete", pool)
    cli("schedule", "edit", schedule, "--unset", "pool")
    cli("pool", "delete", pool)
