-- A remote run is `submitted` from when its job is asked for until its script starts.
ALTER TABLE claims
    DROP CONSTRAINT claims_stage_check,
    ADD CHECK (stage IN ('offered', 'held', 'submitted', 'launched', 'closed')),
    ADD submission text;  -- A remote run's `start`, before its time is known. Null for a local run.
CREATE INDEX claims_remote ON claims (region) WHERE submission IS NOT NULL;

-- What a remote run's agent and its worker tell each other. A row stays until its job is removed.
CREATE TABLE remote_runs (
    run_id text PRIMARY KEY,
    org_id text NOT NULL,
    region text NOT NULL,
    runner_id text NOT NULL,  -- The last worker to follow it, which also removes its job.
    cluster text NOT NULL,
    plan bytea NOT NULL,  -- Encrypted.
    version integer NOT NULL DEFAULT 0,  -- Rises with each change that the other side waits for.
    job_created boolean NOT NULL DEFAULT false,
    agent_sha256 bytea,  -- Of the key of the one agent that may run it.
    seen_at timestamptz,
    started_at timestamptz,
    stopped_at timestamptz,
    stopped_for text,
    stop_detail text NOT NULL DEFAULT '',
    deliver_seconds double precision,  -- Set when the deliver step may start.
    checkpoint text,
    main_ending text,
    deliver_ending text
) WITH (fillfactor = 50);

CREATE TABLE remote_files (
    run_id text NOT NULL REFERENCES remote_runs ON DELETE CASCADE,
    name text NOT NULL,
    place bigint NOT NULL,
    bytes bytea NOT NULL,  -- Encrypted.
    PRIMARY KEY (run_id, name, place)
);
ALTER TABLE remote_files ALTER bytes SET STORAGE EXTERNAL;
