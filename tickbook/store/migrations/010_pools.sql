CREATE TABLE pools (
    org_id text NOT NULL REFERENCES organizations,
    name text NOT NULL,
    size integer NOT NULL CHECK (size > 0),
    PRIMARY KEY (org_id, name)
);

ALTER TABLE claims
    ADD pool text,
    -- It waits for a place in its pool, and for nothing else.
    ADD in_line boolean NOT NULL DEFAULT false,
    -- Null once it has waited for its pool: it then has no deadline.
    ALTER start_by DROP NOT NULL;
CREATE INDEX claims_by_pool ON claims (org_id, pool) WHERE pool IS NOT NULL;
