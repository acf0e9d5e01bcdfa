-- Documents are `text`, not `jsonb`: they must come back as written, and may hold \u0000.

CREATE TABLE organizations (
    id text PRIMARY KEY,
    name text NOT NULL UNIQUE,
    metered boolean NOT NULL DEFAULT false,
    available_micros bigint NOT NULL DEFAULT 0 CHECK (available_micros >= 0),
    reserved_micros bigint NOT NULL DEFAULT 0 CHECK (reserved_micros >= 0),
    -- Rises with any change to what runs are made from, so that a run that was prepared ahead
    -- learns from one number whether to look again.
    catalog_version bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE identities (
    id text PRIMARY KEY,
    org_id text NOT NULL REFERENCES organizations,
    name text NOT NULL,
    role text CHECK (role IN ('owner', 'admin', 'member')),  -- Null for a service identity.
    operator boolean NOT NULL DEFAULT false,
    disabled boolean NOT NULL DEFAULT false,
    secrets bytea,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    UNIQUE (org_id, name)
);

CREATE TABLE api_keys (
    id text PRIMARY KEY,
    org_id text NOT NULL REFERENCES organizations,
    identity_id text NOT NULL REFERENCES identities,
    name text NOT NULL,
    token_sha256 bytea NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    revoked_at timestamptz
);

CREATE TABLE signing_keys (
    n integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text NOT NULL UNIQUE,
    public_pem text NOT NULL,
    sealed bytea,  -- Erased when the key is retired.
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE idempotent_requests (
    org_id text NOT NULL,
    identity_id text NOT NULL,
    key text NOT NULL,
    request_sha256 bytea NOT NULL,
    sealed_result bytea,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (identity_id, key)
);

-- What runs are made from.

CREATE TABLE blobs (
    org_id text NOT NULL REFERENCES organizations,
    sha256 text NOT NULL,
    part integer NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now(),
    bytes bytea NOT NULL,
    PRIMARY KEY (org_id, sha256, part)
);
ALTER TABLE blobs ALTER bytes SET STORAGE EXTERNAL;

CREATE TABLE scripts (
    org_id text NOT NULL REFERENCES organizations,
    key text NOT NULL,
    sha256 text NOT NULL,
    size_bytes bigint NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (org_id, key)
);

CREATE TABLE modules (
    org_id text NOT NULL REFERENCES organizations,
    id text NOT NULL,
    sha256 text NOT NULL,
    manifest text NOT NULL,
    commands text[] NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (org_id, id)
);

CREATE TABLE workflows (
    org_id text NOT NULL REFERENCES organizations,
    name text NOT NULL,
    spec text NOT NULL,
    version integer NOT NULL DEFAULT 1,
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (org_id, name)
);

CREATE TABLE recipes (
    org_id text NOT NULL REFERENCES organizations,
    sha256 text NOT NULL,
    body text NOT NULL,
    script_keys text[] NOT NULL,
    command text,
    workflow text,
    PRIMARY KEY (org_id, sha256)
);

CREATE FUNCTION note_catalog_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE organizations SET catalog_version = catalog_version + 1
    WHERE id = coalesce(NEW.org_id, OLD.org_id);
    RETURN NULL;
END $$;

-- Deferred, so that the organization's row is the last that any transaction locks.
CREATE CONSTRAINT TRIGGER changed AFTER UPDATE OR DELETE ON scripts
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_catalog_change();
CREATE CONSTRAINT TRIGGER changed AFTER UPDATE OR DELETE ON modules
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_catalog_change();
CREATE CONSTRAINT TRIGGER changed AFTER DELETE ON workflows
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_catalog_change();
CREATE CONSTRAINT TRIGGER changed AFTER UPDATE ON identities
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_catalog_change();

-- What was asked for. The API writes these.

CREATE TABLE schedules (
    id text PRIMARY KEY,
    n bigint GENERATED ALWAYS AS IDENTITY,
    org_id text NOT NULL REFERENCES organizations,
    name text NOT NULL,
    direct boolean NOT NULL,  -- The journal of one direct run.
    archived boolean NOT NULL DEFAULT false,
    run_as text NOT NULL REFERENCES identities,
    run_as_since timestamptz NOT NULL DEFAULT now(),
    spec text NOT NULL,
    terms text NOT NULL,
    uses text[] NOT NULL,  -- The stored scripts, saved workflow and command that it depends on.
    tracks text,  -- What its position is a position in.
    notify text[] NOT NULL,
    version integer NOT NULL DEFAULT 1,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE UNIQUE INDEX schedules_by_name ON schedules (org_id, name) WHERE NOT archived;
CREATE INDEX schedules_by_any_name ON schedules (org_id, name) WHERE NOT direct;
CREATE INDEX schedules_listed ON schedules (org_id, n) WHERE NOT direct;

CREATE TABLE commands (
    id text PRIMARY KEY,
    n bigint GENERATED ALWAYS AS IDENTITY,
    org_id text NOT NULL,
    schedule_id text NOT NULL REFERENCES schedules,
    actor text NOT NULL,
    body text NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    answer text,
    nudge_at timestamptz NOT NULL DEFAULT clock_timestamp() + interval '2 seconds'
);
CREATE INDEX commands_unanswered ON commands (schedule_id, n) WHERE answer IS NULL;

-- What happened. Only a schedule's workflow appends to it.

CREATE TABLE receipts (
    org_id text NOT NULL,
    schedule_id text NOT NULL,
    seq bigint NOT NULL,
    payload bytea NOT NULL,
    key_id text NOT NULL,
    signature bytea NOT NULL,
    PRIMARY KEY (schedule_id, seq)
);

CREATE TABLE ledger (
    n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    org_id text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('grant', 'reserve', 'settle')),
    run_id text,
    actor text,
    available_micros bigint NOT NULL,  -- These three are changes, which sum to the balance.
    reserved_micros bigint NOT NULL,
    spent_micros bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    UNIQUE (run_id, kind),
    CHECK (kind = 'grant' OR available_micros + reserved_micros + spent_micros = 0)
);
CREATE INDEX ledger_listed ON ledger (org_id, n);
CREATE INDEX ledger_grants ON ledger (org_id) WHERE kind = 'grant';

CREATE FUNCTION refuse_rewrite() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is append-only', TG_TABLE_NAME;
END $$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON receipts
    EXECUTE FUNCTION refuse_rewrite();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger
    EXECUTE FUNCTION refuse_rewrite();

-- The read tables, which `tickbook rebuild` derives again from the receipts.

CREATE TABLE heads (
    schedule_id text PRIMARY KEY,
    org_id text NOT NULL,
    seq bigint NOT NULL DEFAULT 0,
    sha256 text,
    state text,
    status text NOT NULL DEFAULT 'ACTIVE',
    finished boolean NOT NULL DEFAULT false,
    due_at timestamptz,  -- When the tick after its last entry should be served.
    watermark timestamptz,
    holes bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE INDEX heads_unfinished ON heads (schedule_id) WHERE NOT finished;

CREATE TABLE entries (
    org_id text NOT NULL,
    schedule_id text NOT NULL,
    window_start timestamptz NOT NULL,
    window_end timestamptz NOT NULL,
    kind text NOT NULL,
    epoch integer NOT NULL,
    state text NOT NULL,
    reason text,
    needs_recovery boolean NOT NULL,
    attempts text[] NOT NULL DEFAULT '{}',
    retry integer NOT NULL DEFAULT 0,
    retry_at timestamptz,
    PRIMARY KEY (schedule_id, window_end)
);
CREATE INDEX entries_holes ON entries (schedule_id, window_end) WHERE needs_recovery;
CREATE INDEX entries_pauses ON entries (schedule_id, window_end) WHERE kind = 'paused';
CREATE INDEX entries_untried ON entries (schedule_id, window_end)
    WHERE needs_recovery AND attempts = '{}';
CREATE INDEX entries_to_retry ON entries (schedule_id, retry_at) WHERE retry_at IS NOT NULL;

CREATE TABLE runs (
    id text PRIMARY KEY,
    org_id text NOT NULL,
    schedule_id text NOT NULL,
    trigger text NOT NULL,
    state text,  -- Null while it is open; its claim then says where it stands.
    due_at timestamptz NOT NULL,
    opened_seq bigint NOT NULL,
    ended_seq bigint,
    started_at timestamptz,
    ended_at timestamptz,
    cost_micros bigint NOT NULL DEFAULT 0
);
CREATE INDEX runs_listed ON runs (org_id, due_at, opened_seq, id);
CREATE INDEX runs_by_schedule ON runs (schedule_id, due_at, opened_seq, id);
CREATE INDEX runs_by_hand ON runs (org_id, trigger, due_at, opened_seq, id)
    WHERE trigger <> 'scheduled';
CREATE INDEX runs_unsuccessful ON runs (org_id, state, due_at, opened_seq, id)
    WHERE state <> 'SUCCEEDED';

-- Runs in flight.

CREATE TABLE runners (
    id text PRIMARY KEY,
    region text NOT NULL,
    host text NOT NULL,
    sandboxed boolean NOT NULL,
    seen_at timestamptz NOT NULL,
    stopped boolean NOT NULL DEFAULT false
);

CREATE TABLE claims (
    run_id text PRIMARY KEY,
    org_id text NOT NULL,
    schedule_id text NOT NULL,
    region text NOT NULL,
    stage text NOT NULL DEFAULT 'offered'
        CHECK (stage IN ('offered', 'held', 'launched', 'closed')),
    ahead boolean NOT NULL,
    take_by timestamptz NOT NULL,
    start_by timestamptz NOT NULL,
    runner_id text,
    waiting_for text,
    start text,
    cancelled_by text,
    report text,
    nudge_at timestamptz  -- When to remind the schedule of this claim, if nothing else has.
) WITH (fillfactor = 30, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
CREATE INDEX claims_by_schedule ON claims (schedule_id);

-- What runs leave behind.

CREATE TABLE run_files (
    org_id text NOT NULL,
    run_id text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('log', 'output', 'items')),
    place bigint NOT NULL,  -- Of the first byte, or for items of the first line.
    bytes bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (run_id, kind, place)
);
ALTER TABLE run_files ALTER bytes SET STORAGE EXTERNAL;
CREATE INDEX run_files_by_age ON run_files (kind, created_at);

CREATE TABLE staged_ids (
    org_id text NOT NULL,
    run_id text NOT NULL,
    keys bytea[] NOT NULL,
    ids text[] NOT NULL,
    times timestamptz[] NOT NULL
);
ALTER TABLE staged_ids
    ALTER keys SET STORAGE EXTERNAL, ALTER ids SET STORAGE EXTERNAL, ALTER times SET STORAGE EXTERNAL;
CREATE INDEX staged_ids_by_run ON staged_ids (run_id);

CREATE TABLE seen_ids (
    org_id text NOT NULL,
    schedule_id text COLLATE "C" NOT NULL,
    key bytea NOT NULL,  -- A digest, so that an id of any length fits the index.
    id text NOT NULL,  -- As it was returned, in JSON.
    item_time timestamptz NOT NULL,
    returned_at timestamptz NOT NULL,
    PRIMARY KEY (schedule_id, key)
);

CREATE TABLE outbox (
    org_id text NOT NULL,
    schedule_id text NOT NULL,
    seq bigint NOT NULL,
    kind text NOT NULL,
    recipients text[] NOT NULL,
    nudge_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (schedule_id, seq)
);
