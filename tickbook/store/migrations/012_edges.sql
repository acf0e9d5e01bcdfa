-- Every upstream that a schedule has had. An edge that was removed stays, as not `current`, because
-- the entries that relied on it must still become stale. Its lookback is the longest that it had.
CREATE TABLE edges (
    schedule_id text NOT NULL,
    upstream_id text NOT NULL,
    lookback_seconds bigint NOT NULL,
    current boolean NOT NULL,
    PRIMARY KEY (schedule_id, upstream_id)
);
CREATE INDEX edges_by_upstream ON edges (upstream_id);

-- It is on the row that a signing transaction locks, so that no new edge can slip past one.
ALTER TABLE heads ADD has_dependants boolean NOT NULL DEFAULT false;
ALTER TABLE heads ADD has_requests boolean NOT NULL DEFAULT false;  -- A field of its state.

-- News that a schedule's dependants have yet to be told of. `span` is the time that may be covered.
CREATE TABLE wakeups (
    n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    upstream_id text NOT NULL,
    span tstzrange NOT NULL,
    nudge_at timestamptz NOT NULL DEFAULT clock_timestamp() + interval '5 seconds'
);
