-- A bundle is one version of a project's files. Its bytes are these blobs, joined in order.
CREATE TABLE bundles (
    org_id text NOT NULL REFERENCES organizations,
    project text NOT NULL,
    sha256 text NOT NULL,
    parts text[] NOT NULL,
    files integer NOT NULL,
    size_bytes bigint NOT NULL,
    commit text,  -- These three describe its latest deploy.
    deployed_by text NOT NULL,
    deployed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    replaced_at timestamptz,
    PRIMARY KEY (org_id, project, sha256)
);

CREATE TABLE projects (
    org_id text NOT NULL,
    name text NOT NULL,
    sha256 text NOT NULL,
    listing text NOT NULL,  -- Each file's mode and digest, by which a deploy names what it changes.
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),  -- When its content last changed.
    PRIMARY KEY (org_id, name),
    FOREIGN KEY (org_id, name, sha256) REFERENCES bundles
);

CREATE CONSTRAINT TRIGGER changed AFTER UPDATE OR DELETE ON projects
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_catalog_change();

ALTER TABLE recipes ADD project text;
