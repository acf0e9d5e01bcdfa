-- A pass stands for the API key that it was issued to, so revoking the key ends it too.
CREATE TABLE passes (
    token_sha256 bytea PRIMARY KEY,
    kind text NOT NULL CHECK (kind IN ('link', 'browser')),
    key_id text NOT NULL REFERENCES api_keys,
    expires_at timestamptz NOT NULL
);
CREATE INDEX passes_by_age ON passes (expires_at);

-- Not a column of `identities`, where any change makes prepared runs look again.
CREATE TABLE viewer_zones (
    identity_id text PRIMARY KEY REFERENCES identities,
    zone text NOT NULL
);
