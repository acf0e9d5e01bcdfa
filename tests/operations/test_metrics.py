from tests.operations.operating import install_feed, scrape
from tests.support.client import SELDOM, moment, unique


def series_of(api, schedule):
    return scrape(api.http, schedule=api.schedule(schedule)["name"], schedule_id=schedule)


def test_a_schedules_series_agree_with_its_journal(api):
    failing = api.create("false", name=unique('a "quoted" \\ name'), delay_seconds=1)
    feed = api.create(**install_feed(api, unique("feed").replace("-", "_")))
    unserved = api.create(**SELDOM, region="nowhere")
    waiting = api.run_now(unserved)
    api.entries(failing, 2, state="FAILED")
    api.entries(feed, state="SUCCEEDED")
    api.settle(failing)

    series, last = series_of(api, failing), [r for r in api.runs(failing) if r["started_at"]][-1]
    assert series["tickbook_schedule_holes"] == len(api.journal(failing, needs_recovery=True))
    assert series["tickbook_schedule_active"] == 0
    lag = (moment(last["started_at"]) - moment(last["window_end"])).total_seconds() - 1
    assert abs(series["tickbook_schedule_start_lag_seconds"] - lag) < 0.002
    assert "tickbook_schedule_watermark_age_seconds" not in series
    assert series_of(api, feed)["tickbook_schedule_watermark_age_seconds"] > 0
    assert series_of(api, unserved)["tickbook_schedule_waiting_runs"] == 1

    totals = scrape(api.http)
    assert totals["tickbook_holes"] >= 2
    assert totals["tickbook_waiting_runs"] >= 1
    assert totals["tickbook_workers"] >= 1
    assert scrape(api.http, quantile="1")["tickbook_start_lag_seconds"] >= lag - 0.002
    api.post(f"/runs/{waiting}/cancel")


def test_without_a_token_there_are_totals_and_no_names(api, stack):
    schedule = api.create(**SELDOM)
    assert schedule in api.http.get("/metrics").text
    with stack.client(None) as anyone, stack.client("tbk_unknown") as impostor:
        assert "tickbook_overdue_schedules" in scrape(anyone)
        assert "tickbook_schedule_" not in anyone.get("/metrics").text
        assert impostor.get("/metrics").status_code == 401
