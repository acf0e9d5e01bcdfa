-- A row of `receipts` now holds a block of them, which ends with number `last_seq`. Each earlier
-- row is a block of one that is not compressed.
ALTER TABLE receipts RENAME seq TO last_seq;
ALTER TABLE receipts RENAME payload TO payloads;
ALTER TABLE receipts RENAME signature TO signatures;
ALTER TABLE receipts
    DROP org_id,
    ADD compressed boolean NOT NULL DEFAULT false,
    SET (toast_tuple_target = 8160);

-- Leaving out a run's id and number makes these less than half as large.
DROP INDEX runs_listed, runs_by_schedule, runs_by_hand;
CREATE INDEX runs_listed ON runs (org_id, due_at);
CREATE INDEX runs_by_schedule ON runs (schedule_id, due_at);
CREATE INDEX runs_by_hand ON runs (org_id, trigger, due_at) WHERE trigger <> 'scheduled';

ALTER TABLE claims
    ADD launched_at timestamptz,
    -- Its schedule has been told that the run has lasted until the next tick.
    ADD met_next_tick boolean NOT NULL DEFAULT false;
