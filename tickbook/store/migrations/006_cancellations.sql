-- Each runner asks for these four times a second, and there are nearly always none.
CREATE INDEX claims_cancelled ON claims (run_id) WHERE cancelled_by IS NOT NULL;
