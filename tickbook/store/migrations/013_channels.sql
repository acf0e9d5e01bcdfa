CREATE TABLE channels (
    org_id text NOT NULL REFERENCES organizations,
    name text NOT NULL,
    kind text NOT NULL,
    -- The URL and the signing secret, encrypted.
    secrets bytea NOT NULL,
    last_error text,
    PRIMARY KEY (org_id, name)
);

ALTER TABLE outbox ADD posted_at timestamptz NOT NULL DEFAULT now();

-- The schedules that a destination's queue knows to be in trouble. Several can share an incident.
CREATE TABLE incidents (
    queue text NOT NULL,
    key text NOT NULL,
    schedule_id text NOT NULL,
    told_at timestamptz NOT NULL,
    PRIMARY KEY (queue, key, schedule_id)
);
