-- When a request last stored the recipe. Only a recipe that is old and unused is pruned.
ALTER TABLE recipes ADD stored_at timestamptz NOT NULL DEFAULT now();
