BEGIN TRANSACTION;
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
INSERT INTO "cases" VALUES(1,4,'6a1d8ee949a4246a','errored','{"id":"6a1d8ee949a4246a","index":2,"input":"q2","expected":"Q2","error":"ConnectionError: down","scores":{"exact_match":{"passed":false,"reason":"the agent gave no output to score","errored":true}},"tags":["t"],"traceback":"Traceback (most recent call last):\n  File \"<stdin>\", line 4, in agent\nConnectionError: down\n"}');
INSERT INTO "cases" VALUES(1,5,'6a1d8ee949a4246a','errored','{"id":"6a1d8ee949a4246a","index":2,"input":"q2","expected":"Q2","error":"ConnectionError: down","scores":{"exact_match":{"passed":false,"reason":"the agent gave no output to score","errored":true}},"repeat":1,"tags":["t"],"traceback":"Traceback (most recent call last):\n  File \"<stdin>\", line 4, in agent\nConnectionError: down\n"}');
CREATE TABLE runs (
            pk INTEGER PRIMARY KEY AUTOINCREMENT,
            project TEXT NOT NULL,
            id TEXT NOT NULL,
            name TEXT,
            attempt INTEGER NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            info TEXT NOT NULL,
            totals TEXT,
            UNIQUE (project, id)
        );
INSERT INTO "runs" VALUES(1,'default','ef0fb6ee25be','kept',1,1.79886665861753058436e+09,'{"id":"ef0fb6ee25be","name":"kept","status":"finished","spec":{"kind":"evaluate","dataset":{"name":"the list","size":3,"fingerprint":"d24cc7c882f2fa5ab87cbb69"},"scorers":[{"name":"exact_match","type":"ExactMatch","settings":{}}],"repeats":2,"keywords":{},"source_run":null},"attempts":[{"started_at":1798866658.603785,"agent":"agent","git":null,"concurrency":4,"timeout":600.0,"version":"0.1.0"}],"stop_reason":null,"ended_at":1798866658.617855}','{"trials":6,"scorers":{"exact_match":{"passed":2,"failed":2,"errored":2,"skipped":0,"score_sum":2.0,"clusters":2,"sum_n":4,"sum_p":2,"sum_nn":8,"sum_np":4,"sum_pp":4}},"cases":{"passed":2,"failed":2,"errored":2,"skipped":0,"score_sum":0.0,"clusters":2,"sum_n":4,"sum_p":2,"sum_nn":8,"sum_np":4,"sum_pp":4},"problems":{"agent failed":2},"timed":4,"latency_ms":20.0,"priced":4,"cost":0.04}');
CREATE TABLE tallymark_schema (version INTEGER NOT NULL);
INSERT INTO "tallymark_schema" VALUES(1);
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
