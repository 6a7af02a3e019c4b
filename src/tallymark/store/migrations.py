"""The schema, as the steps that build it. Add steps; never change one that has been released."""

from tallymark.core.errors import StoreError
from tallymark.store.database import Database

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (
            pk {identity},
            project TEXT NOT NULL,
            id TEXT NOT NULL,
            name TEXT,
            attempt INTEGER NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            info TEXT NOT NULL,
            totals TEXT,
            UNIQUE (project, id)
        )""",
        """CREATE TABLE cases (
            run BIGINT NOT NULL,
            trial BIGINT NOT NULL,
            case_id TEXT NOT NULL,
            outcome TEXT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (run, trial)
        )""",
        """CREATE TABLE verdicts (
            run BIGINT NOT NULL,
            trial BIGINT NOT NULL,
            scorer INTEGER NOT NULL,
            outcome TEXT NOT NULL,
            score DOUBLE PRECISION,
            PRIMARY KEY (run, trial, scorer)
        ) {keyed_table}""",
    ),
    (
        """CREATE TABLE judge_cache (
            project TEXT NOT NULL,
            key TEXT NOT NULL,
            stored_at DOUBLE PRECISION NOT NULL,
            reply TEXT NOT NULL,
            PRIMARY KEY (project, key)
        )""",
        "CREATE INDEX judge_cache_by_age ON judge_cache (project, stored_at)",
    ),
    (
        """CREATE TABLE labels (
            project TEXT NOT NULL,
            scorer TEXT NOT NULL,
            answer TEXT NOT NULL,
            case_id TEXT NOT NULL,
            passed INTEGER NOT NULL,
            labelled_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (project, scorer, answer)
        )""",
    ),
    (
        """CREATE TABLE traces (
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
        ) {keyed_table}""",
        "CREATE INDEX traces_by_time ON traces (project, started_at, id)",
        """CREATE TABLE spans (
            project TEXT NOT NULL,
            trace_id TEXT NOT NULL,
            id TEXT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (project, trace_id, id)
        )""",
    ),
    (
        """CREATE TABLE prompts (
            project TEXT NOT NULL,
            name TEXT NOT NULL,
            model_id TEXT NOT NULL,
            version INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (project, name, model_id, version)
        )""",
    ),
    (
        "UPDATE runs SET totals = NULL",  # they lack distributions, and are counted when read
        "CREATE INDEX cases_not_passed ON cases (run, outcome, trial) WHERE outcome <> 'passed'",
        "ALTER TABLE labels ADD COLUMN run_id TEXT",
        """CREATE TABLE run_names (
            project TEXT NOT NULL,
            name TEXT NOT NULL,
            run_id TEXT NOT NULL,
            given_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (project, name, run_id)
        ) {keyed_table}""",
        """CREATE TABLE versions (
            pk {identity},
            project TEXT NOT NULL,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            version INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            size BIGINT NOT NULL,
            fingerprint TEXT NOT NULL,
            UNIQUE (project, kind, name, version)
        )""",
        """CREATE TABLE version_items (
            version BIGINT NOT NULL,
            position BIGINT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (version, position)
        )""",
        """CREATE TABLE replays (
            project TEXT NOT NULL,
            trace_id TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            id TEXT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (project, trace_id, id)
        ) {keyed_table}""",
        """CREATE TABLE access_keys (
            hash TEXT PRIMARY KEY,
            id TEXT NOT NULL,
            project TEXT NOT NULL,
            name TEXT,
            can_write INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            revoked_at DOUBLE PRECISION
        ) {keyed_table}""",
        """CREATE TABLE sign_ins (
            hash TEXT PRIMARY KEY,
            key_hash TEXT NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        ) {keyed_table}""",
    ),
    (
        "UPDATE runs SET totals = NULL",  # they lack the kinds of skips, and are counted when read
        # The first condition lets the index of cases that did not pass be used.
        """UPDATE cases SET outcome = 'failed' WHERE outcome <> 'passed' AND outcome = 'errored'
            AND EXISTS (SELECT 1 FROM verdicts v
                WHERE v.run = cases.run AND v.trial = cases.trial AND v.outcome = 'failed')""",
        "ALTER TABLE traces ADD COLUMN run_id TEXT",
        "CREATE INDEX traces_by_run ON traces (project, run_id) WHERE run_id IS NOT NULL",
    ),
)


def migrate(database: Database) -> None:
    """Bring a store up to date, all at once or not at all."""
    if (found := _version(database)) == len(MIGRATIONS):
        return
    if not found:
        database.check_encoding()
    with database.transaction():
        database.take_turn("tallymark")
        database.execute("CREATE TABLE IF NOT EXISTS tallymark_schema (version INTEGER NOT NULL)")
        for version in range(_version(database), len(MIGRATIONS)):
            for statement in MIGRATIONS[version]:
                database.execute(
                    statement.format(identity=database.identity, keyed_table=database.keyed_table)
                )
            database.execute("INSERT INTO tallymark_schema VALUES (?)", version + 1)


def _version(database: Database) -> int:
    if not database.has_table("tallymark_schema"):
        return 0
    version: int = database.query("SELECT MAX(version) FROM tallymark_schema")[0][0] or 0
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store {database.name} has format {version}, and this Tallymark reads up to "
            f"{len(MIGRATIONS)}. Upgrade Tallymark; the store was not changed."
        )
    return version
