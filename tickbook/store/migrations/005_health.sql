-- When a request last stored the recipe. Only a recipe that is old and unused is pruned.
ALTER TABLE recipes ADD stored_at timestamptz NOT NULL DEFAULT now();

ALTER TABLE heads
    ADD obstacle text,  -- What the state shows to be in the way of ticks, if anything is.
    ADD signed_at timestamptz;  -- The latest time that the clock has shown at a receipt.
UPDATE heads SET obstacle = CASE
        WHEN status = 'AUTO_DISABLED' THEN 'disabled'
        WHEN status = 'PAUSED' AND state LIKE '%"stopped_by":"held_after_restore"%' THEN 'held'
        WHEN status = 'ACTIVE' AND state ~ '"failed_starts":[1-9]' THEN 'failed_start'
        WHEN status = 'ACTIVE' AND state LIKE '%"catching_up":true%' THEN 'backlog'
    END
WHERE NOT finished;
