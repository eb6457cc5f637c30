PRAGMA user_version = 1;

-- One row. Each server that opens the catalog raises the lease, and commits check it.
CREATE TABLE catalog (
    id TEXT NOT NULL,
    lease BIGINT NOT NULL
);

-- A row outlives a drop, so that commit numbers never restart.
CREATE TABLE datasources (
    name TEXT PRIMARY KEY,
    last_commit BIGINT NOT NULL
);

CREATE TABLE commits (
    datasource TEXT NOT NULL,
    number BIGINT NOT NULL,
    token TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    time_ms BIGINT NOT NULL,
    PRIMARY KEY (datasource, number)
);

-- `hidden_commit` is set once no row of the segment is visible. A small fresh segment has its bytes here, not in a file.
CREATE TABLE segments (
    location TEXT PRIMARY KEY,
    datasource TEXT NOT NULL,
    description TEXT NOT NULL,
    first_commit BIGINT NOT NULL,
    last_commit BIGINT NOT NULL,
    is_replacement BOOLEAN NOT NULL,
    hidden_commit BIGINT,
    inline_bytes BLOB
);
CREATE INDEX segments_by_datasource ON segments (datasource, hidden_commit);

-- Which commit hid which times of a segment, so that it can be reversed.
CREATE TABLE hidden_times (
    location TEXT NOT NULL,
    commit_number BIGINT NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL
);
CREATE INDEX hidden_times_by_segment ON hidden_times (location);

CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    type TEXT NOT NULL,
    datasource TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    state TEXT NOT NULL,
    duration_ms BIGINT,
    error TEXT,
    spec TEXT NOT NULL,
    report TEXT,
    log TEXT
);

-- `spec` is null once terminated, and `positions` until the first start.
CREATE TABLE supervisors (
    id TEXT PRIMARY KEY,
    spec TEXT,
    epoch BIGINT NOT NULL,
    positions TEXT,
    ledger TEXT
);

CREATE TABLE supervisor_history (
    id TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    spec TEXT NOT NULL,
    PRIMARY KEY (id, epoch)
);

CREATE TABLE rejected_rows (
    supervisor TEXT NOT NULL,
    number BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    description TEXT NOT NULL,
    PRIMARY KEY (supervisor, number)
);
CREATE INDEX rejected_rows_by_time ON rejected_rows (time_ms);

CREATE TABLE idempotency_keys (
    datasource TEXT NOT NULL,
    key TEXT NOT NULL,
    body_hash BLOB NOT NULL,
    received BIGINT NOT NULL,
    sent BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    PRIMARY KEY (datasource, key)
);
CREATE INDEX idempotency_keys_by_time ON idempotency_keys (time_ms);

CREATE TABLE lookups (
    tier TEXT NOT NULL,
    name TEXT NOT NULL,
    spec TEXT NOT NULL,
    PRIMARY KEY (tier, name)
);
