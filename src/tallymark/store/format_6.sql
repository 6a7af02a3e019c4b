-- The tables of format 6, the first that was released. `migrations.py` goes on from here.

CREATE TABLE runs (
    pk {identity},
    project TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT,
    attempt INTEGER NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    info TEXT NOT NULL,
    totals TEXT,
    UNIQUE (project, id)
);

CREATE TABLE cases (
    run BIGINT NOT NULL,
    trial BIGINT NOT NULL,
    case_id TEXT NOT NULL,
    outcome TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, trial)
);

CREATE TABLE verdicts (
    run BIGINT NOT NULL,
    trial BIGINT NOT NULL,
    scorer INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    score DOUBLE PRECISION,
    PRIMARY KEY (run, trial, scorer)
) {keyed_table};

CREATE TABLE judge_cache (
    project TEXT NOT NULL,
    key TEXT NOT NULL,
    stored_at DOUBLE PRECISION NOT NULL,
    reply TEXT NOT NULL,
    PRIMARY KEY (project, key)
);

CREATE INDEX judge_cache_by_age ON judge_cache (project, stored_at);

CREATE TABLE labels (
    project TEXT NOT NULL,
    scorer TEXT NOT NULL,
    answer TEXT NOT NULL,
    case_id TEXT NOT NULL,
    passed INTEGER NOT NULL,
    labelled_at DOUBLE PRECISION NOT NULL,
    run_id TEXT,
    PRIMARY KEY (project, scorer, answer)
);

CREATE TABLE traces (
    project TEXT NOT NULL,
    id TEXT NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    agent TEXT,
    agent_at DOUBLE PRECISION NOT NULL,
    failed INTEGER NOT NULL,
    guardrail INTEGER NOT NULL,
    experiment INTEGER NOT NULL,
    favorite INTEGER NOT NULL DEFAULT 0,
    note TEXT,
    PRIMARY KEY (project, id)
) {keyed_table};

CREATE INDEX traces_by_time ON traces (project, started_at, id);

CREATE TABLE spans (
    project TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (project, trace_id, id)
);

CREATE TABLE prompts (
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    model_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (project, name, model_id, version)
);

CREATE INDEX cases_not_passed ON cases (run, outcome, trial) WHERE outcome <> 'passed';

CREATE TABLE run_names (
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    run_id TEXT NOT NULL,
    given_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (project, name, run_id)
) {keyed_table};

CREATE TABLE versions (
    pk {identity},
    project TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    size BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    UNIQUE (project, kind, name, version)
);

CREATE TABLE version_items (
    version BIGINT NOT NULL,
    position BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (version, position)
);

CREATE TABLE replays (
    project TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    id TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (project, trace_id, id)
) {keyed_table};

CREATE TABLE access_keys (
    hash TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    project TEXT NOT NULL,
    name TEXT,
    can_write INTEGER NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    revoked_at DOUBLE PRECISION
) {keyed_table};

CREATE TABLE sign_ins (
    hash TEXT PRIMARY KEY,
    key_hash TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
) {keyed_table};
