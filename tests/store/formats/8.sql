BEGIN TRANSACTION;
CREATE TABLE access_keys (
            hash TEXT PRIMARY KEY,
            id TEXT NOT NULL,
            project TEXT NOT NULL,
            name TEXT,
            can_write INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            revoked_at DOUBLE PRECISION
        ) WITHOUT ROWID;
INSERT INTO "access_keys" VALUES('1965af114866db7ab42aa349625be669f14ed216cbd1bc5ad58c07f854a6b527','tm_649f39e4','default',NULL,1,1798879871.60152,NULL);
CREATE TABLE assessments (
            project TEXT NOT NULL, subject_kind TEXT NOT NULL, subject TEXT NOT NULL,
            kind TEXT NOT NULL, name TEXT NOT NULL, author TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL, record TEXT NOT NULL,
            PRIMARY KEY (project, subject_kind, subject, kind, name, author)
        );
INSERT INTO "assessments" VALUES('default','answer','k904019758ac47771','label','exact_match','',1.79887987118416142456e+09,'{"value":1,"case_id":"e7837aa50ee28068","run_id":"bd541241182f"}');
INSERT INTO "assessments" VALUES('default','answer','k966333ab5625f8a2','label','exact_match','',1.79887987118416213996e+09,'{"value":1,"case_id":"1e772e25d011b20d","run_id":"bd541241182f"}');
CREATE TABLE cases (
            run BIGINT NOT NULL,
            trial BIGINT NOT NULL,
            case_id TEXT NOT NULL,
            outcome TEXT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (run, trial)
        );
INSERT INTO "cases" VALUES(1,0,'1e772e25d011b20d','passed','{"id":"1e772e25d011b20d","index":0,"input":"q0","expected":"Q0","output":"Q0","scores":{"exact_match":{"score":1.0,"passed":true}},"tags":["t"],"measured":{"latency_ms":5.0,"cost":0.01,"cost_known":true}}');
INSERT INTO "cases" VALUES(1,1,'1e772e25d011b20d','passed','{"id":"1e772e25d011b20d","index":0,"input":"q0","expected":"Q0","output":"Q0","scores":{"exact_match":{"score":1.0,"passed":true}},"repeat":1,"tags":["t"],"measured":{"latency_ms":5.0,"cost":0.01,"cost_known":true}}');
INSERT INTO "cases" VALUES(1,2,'e7837aa50ee28068','failed','{"id":"e7837aa50ee28068","index":1,"input":"q1","expected":"Q1","output":"q1","scores":{"exact_match":{"score":0.0,"passed":false,"reason":"differs only in letter case"}},"tags":["t"],"measured":{"latency_ms":5.0,"cost":0.01,"cost_known":true}}');
INSERT INTO "cases" VALUES(1,3,'e7837aa50ee28068','failed','{"id":"e7837aa50ee28068","index":1,"input":"q1","expected":"Q1","output":"q1","scores":{"exact_match":{"score":0.0,"passed":false,"reason":"differs only in letter case"}},"repeat":1,"tags":["t"],"measured":{"latency_ms":5.0,"cost":0.01,"cost_known":true}}');
INSERT INTO "cases" VALUES(1,4,'6a1d8ee949a4246a','errored','{"id":"6a1d8ee949a4246a","index":2,"input":"q2","expected":"Q2","error":"ConnectionError: down","scores":{"exact_match":{"passed":false,"reason":"the agent gave no output to score","errored":true}},"tags":["t"],"traceback":"Traceback (most recent call last):\n  File \"<stdin>\", line 7, in agent\nConnectionError: down\n"}');
INSERT INTO "cases" VALUES(1,5,'6a1d8ee949a4246a','errored','{"id":"6a1d8ee949a4246a","index":2,"input":"q2","expected":"Q2","error":"ConnectionError: down","scores":{"exact_match":{"passed":false,"reason":"the agent gave no output to score","errored":true}},"repeat":1,"tags":["t"],"traceback":"Traceback (most recent call last):\n  File \"<stdin>\", line 7, in agent\nConnectionError: down\n"}');
INSERT INTO "cases" VALUES(2,0,'1e772e25d011b20d','passed','{"id":"1e772e25d011b20d","index":0,"input":"q0","expected":"Q0","output":"Q0","scores":{"exact_match":{"score":1.0,"passed":true}},"measured":{"latency_ms":0.001}}');
INSERT INTO "cases" VALUES(3,0,'1e772e25d011b20d','failed','{"id":"1e772e25d011b20d","index":0,"input":"q0","output":"Use ***ACME_API_KEY***","scores":{"pii_leakage":{"score":0.0,"passed":false,"reason":"api_key at characters 5-21","details":{"findings":[{"kind":"api_key","start":4,"end":21}]}}},"measured":{"latency_ms":0.001},"hidden":["ACME_API_KEY"]}');
INSERT INTO "cases" VALUES(4,0,'40f89e395b66422f','passed','{"id":"40f89e395b66422f","index":0,"input":"a","expected":"a!","output":"a!","scores":{"exact_match":{"score":1.0,"passed":true}},"measured":{"latency_ms":0.001}}');
CREATE TABLE cursors (
            project TEXT NOT NULL, name TEXT NOT NULL,
            arrived_at DOUBLE PRECISION NOT NULL, trace_id TEXT NOT NULL,
            PRIMARY KEY (project, name)
        );
CREATE TABLE judge_cache (
            project TEXT NOT NULL,
            key TEXT NOT NULL,
            stored_at DOUBLE PRECISION NOT NULL,
            reply TEXT NOT NULL,
            PRIMARY KEY (project, key)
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
INSERT INTO "prompts" VALUES('default','shout','small',1,1.79887987122580122944e+09,'["Shout {content}",{"score":1.0,"pass_rate":1.0,"pass_rate_low":0.167499485479413,"pass_rate_high":1.0,"error_rate":0.0,"latency_ms":0.001,"cost":null}]');
CREATE TABLE replays (
            project TEXT NOT NULL,
            trace_id TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            id TEXT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (project, trace_id, id)
        ) WITHOUT ROWID;
CREATE TABLE run_names (
            project TEXT NOT NULL,
            name TEXT NOT NULL,
            run_id TEXT NOT NULL,
            given_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (project, name, run_id)
        ) WITHOUT ROWID;
CREATE TABLE runs (
            pk INTEGER PRIMARY KEY AUTOINCREMENT,
            project TEXT NOT NULL,
            id TEXT NOT NULL,
            name TEXT,
            attempt INTEGER NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            info TEXT NOT NULL,
            totals TEXT, heartbeat_at DOUBLE PRECISION, experiment TEXT,
            UNIQUE (project, id)
        );
INSERT INTO "runs" VALUES(1,'default','bd541241182f','kept',1,1.79887987118344616892e+09,'{"id":"bd541241182f","name":"kept","status":"finished","spec":{"kind":"evaluate","dataset":{"name":"the list","size":3,"fingerprint":"d24cc7c882f2fa5ab87cbb69","version":null},"scorers":[{"name":"exact_match","type":"ExactMatch","settings":{}}],"repeats":2,"keywords":{},"source_run":null},"attempts":[{"started_at":1798879871.1758807,"agent":"agent","git":null,"concurrency":4,"timeout":600.0,"version":"0.1.0"}],"stop_reason":null,"ended_at":1798879871.183827,"settled":null,"failed_tests":0,"lost_workers":0,"doubts":[]}',NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,'default','8ebaa97b84ef','benchmark-b0b1e62f/small',1,1.79887987122492408759e+09,'{"id":"8ebaa97b84ef","name":"benchmark-b0b1e62f/small","status":"finished","spec":{"kind":"evaluate","dataset":{"name":"the list","size":1,"fingerprint":"66dbc9971e0b628d71ad9e94","version":null},"scorers":[{"name":"exact_match","type":"ExactMatch","settings":{"pass_threshold":0.7}}],"repeats":1,"keywords":{"prompt_template":"Shout {content}","generate_kwargs":{},"benchmarked":"<lambda>"},"source_run":null},"attempts":[{"started_at":1798879871.222186,"agent":"small","git":null,"concurrency":16,"timeout":600.0,"version":"0.1.0"}],"stop_reason":null,"ended_at":1798879871.2252517,"settled":null,"failed_tests":0,"lost_workers":0,"doubts":[],"experiment":{"kind":"benchmark","name":"benchmark-b0b1e62f","variant":"small"}}',NULL,NULL,'benchmark-b0b1e62f');
INSERT INTO "runs" VALUES(3,'default','de87ed059ddb','hidden',1,1.79889254406605935093e+09,'{"id":"de87ed059ddb","name":"hidden","status":"finished","spec":{"kind":"evaluate","dataset":{"name":"the list","size":1,"fingerprint":"0e0995475b36ab223755e04e","version":null,"selection":null},"scorers":[{"name":"pii_leakage","type":"PIILeakage","settings":{"entities":["private_key","api_key","email","iban","credit_card","ssn","ip_address","phone"],"allow":[]}}],"repeats":1,"keywords":{},"source_run":null,"fields_read":["input"]},"attempts":[{"started_at":1798892544.0579998,"agent":"<lambda>","git":null,"concurrency":4,"timeout":600.0,"version":"0.1.0"}],"stop_reason":null,"ended_at":1798892544.0662994,"settled":null,"failed_tests":0,"lost_workers":0,"doubts":[],"judge_checks":[],"check_calls":[],"awaits_judge_checks":false}','{"trials":1,"scorers":{"pii_leakage":{"passed":0,"failed":1,"errored":0,"skipped":0,"unexpected":0,"partial":0,"score_sum":0.0,"clusters":0,"sum_n":0,"sum_p":0,"sum_nn":0,"sum_np":0,"sum_pp":0,"bins":[1,0,0,0,0,0,0,0,0,0]}},"cases":{"passed":0,"failed":1,"errored":0,"skipped":0,"unexpected":0,"partial":0,"score_sum":0.0,"clusters":0,"sum_n":0,"sum_p":0,"sum_nn":0,"sum_np":0,"sum_pp":0,"bins":[0,0,0,0,0,0,0,0,0,0]},"problems":{},"timed":1,"latency_ms":0.001,"agent":{"calls":0,"cached":0,"input_tokens":0,"output_tokens":0,"known_cost":0.0,"priced":0,"unpriced":1,"models":[],"estimated":0},"judges":{"calls":0,"cached":0,"input_tokens":0,"output_tokens":0,"known_cost":0.0,"priced":0,"unpriced":0,"models":[],"estimated":0},"latencies":{"0":1},"tags":{}}',NULL,NULL);
INSERT INTO "runs" VALUES(4,'default','c6c6525f01d4','spec',1,1.79889726979683899879e+09,'{"id":"c6c6525f01d4","name":"spec","status":"finished","spec":{"kind":"evaluate","dataset":{"name":"the list","size":1,"fingerprint":"c4b1fba71d370fa860dbc620","version":null,"selection":null,"identity":null},"scorers":[{"name":"exact_match","type":"ExactMatch","settings":{}}],"repeats":1,"keywords":{},"source_run":null,"fields_read":["expected","input"]},"attempts":[{"started_at":1798897269.789654,"agent":"<lambda>","git":null,"concurrency":4,"timeout":600.0,"version":"0.1.0","spec":{"name":"<lambda>","params":{"end":"!"},"code":{"<stdin>":"2e34256c021c7d22","":"923e3e17ac737856"},"endpoints":[]}}],"stop_reason":null,"ended_at":1798897269.797084,"settled":null,"failed_tests":0,"lost_workers":0,"doubts":[],"judge_checks":[],"check_calls":[],"awaits_judge_checks":false,"experiment":null,"other_changes":[]}','{"trials":1,"scorers":{"exact_match":{"passed":1,"failed":0,"errored":0,"skipped":0,"unexpected":0,"partial":0,"score_sum":1.0,"clusters":0,"sum_n":0,"sum_p":0,"sum_nn":0,"sum_np":0,"sum_pp":0,"bins":[0,0,0,0,0,0,0,0,0,1]}},"cases":{"passed":1,"failed":0,"errored":0,"skipped":0,"unexpected":0,"partial":0,"score_sum":0.0,"clusters":0,"sum_n":0,"sum_p":0,"sum_nn":0,"sum_np":0,"sum_pp":0,"bins":[0,0,0,0,0,0,0,0,0,0]},"problems":{},"timed":1,"latency_ms":0.001,"agent":{"calls":0,"cached":0,"input_tokens":0,"output_tokens":0,"known_cost":0.0,"priced":0,"unpriced":1,"models":[],"estimated":0},"judges":{"calls":0,"cached":0,"input_tokens":0,"output_tokens":0,"known_cost":0.0,"priced":0,"unpriced":0,"models":[],"estimated":0},"latencies":{"0":1},"tags":{}}',NULL,NULL);
CREATE TABLE sign_ins (
            hash TEXT PRIMARY KEY,
            key_hash TEXT NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        ) WITHOUT ROWID;
CREATE TABLE spans (
            project TEXT NOT NULL,
            trace_id TEXT NOT NULL,
            id TEXT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (project, trace_id, id)
        );
INSERT INTO "spans" VALUES('default','9a93943cde3581d0e11db332d47a8836','de35887d620868f0','{"trace_id":"9a93943cde3581d0e11db332d47a8836","id":"de35887d620868f0","name":"chat <lambda>","start":1798879871.2187338,"end":1798879871.2191796,"parent_id":"8273a50565dcb058","kind":"model","subject":"function:<lambda>","messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Capital of Portugal?"}],"reply":{"role":"assistant","content":"Lisbon"}}');
INSERT INTO "spans" VALUES('default','9a93943cde3581d0e11db332d47a8836','8273a50565dcb058','{"trace_id":"9a93943cde3581d0e11db332d47a8836","id":"8273a50565dcb058","name":"invoke_agent desk","start":1798879871.2184877,"end":1798879871.2194374,"kind":"agent","subject":"desk","input":"Capital of Portugal?","output":"Lisbon"}');
CREATE TABLE tallymark_schema (version INTEGER NOT NULL);
INSERT INTO "tallymark_schema" VALUES(1);
INSERT INTO "tallymark_schema" VALUES(2);
INSERT INTO "tallymark_schema" VALUES(3);
INSERT INTO "tallymark_schema" VALUES(4);
INSERT INTO "tallymark_schema" VALUES(5);
INSERT INTO "tallymark_schema" VALUES(6);
INSERT INTO "tallymark_schema" VALUES(7);
INSERT INTO "tallymark_schema" VALUES(8);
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
            note TEXT, run_id TEXT, arrived_at DOUBLE PRECISION,
            PRIMARY KEY (project, id)
        ) WITHOUT ROWID;
INSERT INTO "traces" VALUES('default','9a93943cde3581d0e11db332d47a8836',1.79887987121848773961e+09,'desk',1.79887987121848773961e+09,0,0,0,0,NULL,NULL,1.79887987121848773961e+09);
CREATE TABLE verdicts (
            run BIGINT NOT NULL,
            trial BIGINT NOT NULL,
            scorer INTEGER NOT NULL,
            outcome TEXT NOT NULL,
            score DOUBLE PRECISION,
            PRIMARY KEY (run, trial, scorer)
        ) WITHOUT ROWID;
INSERT INTO "verdicts" VALUES(1,0,0,'passed',1.0);
INSERT INTO "verdicts" VALUES(1,1,0,'passed',1.0);
INSERT INTO "verdicts" VALUES(1,2,0,'failed',0.0);
INSERT INTO "verdicts" VALUES(1,3,0,'failed',0.0);
INSERT INTO "verdicts" VALUES(1,4,0,'errored',NULL);
INSERT INTO "verdicts" VALUES(1,5,0,'errored',NULL);
INSERT INTO "verdicts" VALUES(2,0,0,'passed',1.0);
INSERT INTO "verdicts" VALUES(3,0,0,'failed',0.0);
CREATE TABLE version_items (
            version BIGINT NOT NULL,
            position BIGINT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (version, position)
        );
INSERT INTO "version_items" VALUES(1,0,'{"input":"q0","expected":"Q0"}');
INSERT INTO "version_items" VALUES(1,1,'{"input":"q1","expected":"Q1"}');
INSERT INTO "version_items" VALUES(2,0,'{"scorer":"regex_match","settings":{"pattern":"^Q"}}');
CREATE TABLE versions (
            pk INTEGER PRIMARY KEY AUTOINCREMENT,
            project TEXT NOT NULL,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            version INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            size BIGINT NOT NULL,
            fingerprint TEXT NOT NULL,
            UNIQUE (project, kind, name, version)
        );
INSERT INTO "versions" VALUES(1,'default','dataset','shouts',1,1.79887987161848354345e+09,2,'8a99d8eb14c9d8d1285c648f');
INSERT INTO "versions" VALUES(2,'default','scorer','starts',1,1.79887987162235522264e+09,1,'dee8eaabd13e3e9e9be46026');
CREATE INDEX judge_cache_by_age ON judge_cache (project, stored_at);
CREATE INDEX traces_by_time ON traces (project, started_at, id);
CREATE INDEX cases_not_passed ON cases (run, outcome, trial) WHERE outcome <> 'passed';
CREATE INDEX traces_by_run ON traces (project, run_id) WHERE run_id IS NOT NULL;
CREATE INDEX assessments_by_name ON assessments (project, kind, name, created_at);
CREATE INDEX runs_by_experiment ON runs (project, experiment);
CREATE INDEX traces_by_arrival ON traces (project, arrived_at, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',4);
INSERT INTO "sqlite_sequence" VALUES('versions',2);
COMMIT;
