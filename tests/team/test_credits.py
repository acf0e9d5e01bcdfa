from concurrent.futures import ThreadPoolExecutor

from tests.support import wait_for
from tests.support.client import A_DAY, ENDED, SELDOM
from tests.support.team import grant
from tests.team.samples import until


def balanced(org):
    """The credits, once it is checked that the ledger sums to them."""
    credits, ledger = org.get("/credits"), org.all("/credits/ledger")
    for amount in ("available_micros", "reserved_micros", "spent_micros"):
        assert sum(entry[amount] for entry in ledger) == credits[amount]
    return credits["available_micros"], credits["reserved_micros"], credits["spent_micros"]


def test_200_starts_racing_for_credits_that_cover_50_start_exactly_50(org):
    # One second costs the whole budget, so no run gives any back for a later one.
    schedules = [org.create(runtime="dear", max_cost_micros=1000, **SELDOM) for _ in range(4)]
    grant(org, 50 * 1000)

    def start(schedule):
        org.post(f"/schedules/{schedule}/run-now", A_DAY, expect=(201, 202))

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(start, schedules * 50))
    wait_for(lambda: sum(run["state"] in ENDED for run in org.all("/runs")) == 200, 120)

    runs = org.all("/runs")
    started = sorted(run["id"] for run in runs if run["started_at"])
    assert len(started) == 50
    reasons = {run["reason"].partition(":")[0] for run in runs if not run["started_at"]}
    assert reasons == {"insufficient_credits"}
    assert balanced(org) == (0, 0, 50_000)
    for kind in ("reserve", "settle"):
        entries = [entry for entry in org.all("/credits/ledger") if entry["kind"] == kind]
        assert sorted(entry["run_id"] for entry in entries) == started


def test_a_run_that_reaches_its_budget_is_stopped_and_charged_no_more(org):
    grant(org, 10_000)
    run = org.ended(org.start("sleep 600", runtime="dear", max_cost_micros=1500))
    assert (run["state"], run["cost_micros"]) == ("TIMED_OUT", 1500)
    assert run["reason"].startswith("budget")
    assert balanced(org) == (8500, 0, 1500)


def test_a_run_reserves_its_timeouts_price_and_releases_what_it_did_not_spend(org, tmp_path):
    grant(org, 10_000)
    run = org.start(until(tmp_path / "go"), timeout_seconds=600)
    wait_for(lambda: org.run(run)["state"] == "RUNNING")
    assert balanced(org) == (4000, 6000, 0)
    (tmp_path / "go").touch()
    cost = org.ended(run)["cost_micros"]
    assert 0 < cost < 6000
    assert balanced(org) == (10_000 - cost, 0, cost)


def test_until_the_first_grant_cost_is_only_recorded(org):
    assert org.ended(org.start("true", runtime="dear"))["cost_micros"] >= 1000
    assert not org.get("/credits")["metered"]
    assert balanced(org) == (0, 0, 0)


def test_too_few_credits_disable_a_schedule_until_it_is_funded_and_resumed(org):
    grant(org, 1)
    schedule = org.create()
    wait_for(lambda: org.schedule(schedule)["state"] == "AUTO_DISABLED", 60)
    assert org.entries(schedule, 5, state="FAILED")[0]["reason"].startswith("insufficient_credits")
    grant(org, 10**6)
    assert org.resume(schedule)["failed_starts"] == 0
    org.entries(schedule, state="SUCCEEDED")
    org.settle(schedule)
    spent = sum(run["cost_micros"] for run in org.runs(schedule))
    assert balanced(org) == (10**6 + 1 - spent, 0, spent)
    org.verified(schedule)
