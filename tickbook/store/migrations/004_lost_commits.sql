-- Each time that the database went back in time, and its schedules were held.
CREATE TABLE restores (
    at timestamptz PRIMARY KEY DEFAULT clock_timestamp(),
    cause text NOT NULL,
    backed_up_at timestamptz NOT NULL
);

-- Each worker also keeps its count in its home. A row is never deleted, since a missing one is
-- evidence of a loss.
CREATE TABLE witnesses (
    runner_id text PRIMARY KEY,
    commits bigint NOT NULL,
    server_started_at timestamptz NOT NULL  -- Of the last server that it has checked.
);

-- One row, about the server that the workers found after the last restart or failover.
CREATE TABLE server_start (
    started_at timestamptz PRIMARY KEY,
    found_at timestamptz NOT NULL DEFAULT now(),
    last_beat_at timestamptz  -- The latest heartbeat that it had kept from before.
);
