-- A notice now waits once for each destination, so that one destination never holds up another.
ALTER TABLE outbox
    DROP CONSTRAINT outbox_pkey,
    ALTER COLUMN recipients DROP NOT NULL,
    ADD COLUMN n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ADD COLUMN destination text,
    ADD COLUMN queue text;

-- A queue's name appears in Temporal, so it is a digest that does not show the destination.
CREATE FUNCTION outbox_queue(org_id text, destination text) RETURNS text LANGUAGE sql STABLE
    AS $$ SELECT left(encode(sha256(convert_to(org_id || ' ' || destination, 'UTF8')), 'hex'), 32) $$;

INSERT INTO outbox (org_id, schedule_id, seq, kind, nudge_at, destination, queue)
SELECT org_id, schedule_id, seq, kind, nudge_at, address, outbox_queue(org_id, address)
FROM outbox, unnest(recipients) AS address
ORDER BY schedule_id, seq;

DELETE FROM outbox WHERE destination IS NULL;

ALTER TABLE outbox
    DROP COLUMN recipients,
    ALTER COLUMN destination SET NOT NULL,
    ALTER COLUMN queue SET NOT NULL;

CREATE INDEX ON outbox (queue, n);
