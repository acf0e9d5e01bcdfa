-- The journals whose read tables are derived again from their receipts when the service starts.
CREATE TABLE outdated_journals (schedule_id text PRIMARY KEY);
INSERT INTO outdated_journals SELECT schedule_id FROM heads WHERE seq > 0;

-- A worker of 0.1.3 that is still running must sign nothing more. It asks for the old name.
ALTER TABLE heads RENAME sha256 TO digest;

-- A schedule now counts a backfill's runs itself.
UPDATE commands SET body = (body::jsonb - 'total')::text WHERE body LIKE '{"kind":"backfill",%';

-- A field of a run's report has a new name.
UPDATE claims SET report = replace(report, '"harvest":', '"position":');

-- Each column is a field of `Entry`.
DROP TABLE entries;
CREATE TABLE entries (
    schedule_id text COLLATE "C" NOT NULL,
    window_start timestamptz NOT NULL,
    window_end timestamptz NOT NULL,
    kind text NOT NULL,
    epoch integer NOT NULL,
    status text COLLATE "C" NOT NULL,
    state text NOT NULL,
    reason text,
    origin text,
    inputs text[] NOT NULL DEFAULT '{}',
    attempts text[] NOT NULL DEFAULT '{}',
    run_id text,
    tried_seq bigint NOT NULL DEFAULT 0,
    retry integer NOT NULL DEFAULT 0,
    retry_at timestamptz,
    late boolean NOT NULL DEFAULT false,
    PRIMARY KEY (schedule_id, window_end)
);
CREATE INDEX entries_by_status ON entries (schedule_id, status, window_end);
CREATE INDEX entries_to_retry ON entries (schedule_id, retry_at) WHERE retry_at IS NOT NULL;
