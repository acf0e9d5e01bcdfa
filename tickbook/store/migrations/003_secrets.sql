-- When an owner last gave this member a new key in place of all the others.
ALTER TABLE identities ADD access_reset_at timestamptz;

-- An output or a list of items that holds a secret is stored twice: masked under its usual kind,
-- and encrypted under the exact kind. Existing rows met a stricter check, so they are not scanned.
ALTER TABLE run_files
    DROP CONSTRAINT run_files_kind_check,
    ADD CONSTRAINT run_files_kind_check
        CHECK (kind IN ('log', 'output', 'items', 'exact_output', 'exact_items')) NOT VALID;
