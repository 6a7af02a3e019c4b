"""Our parsers as functions of bytes. Each may refuse its input, and must not crash or guess.

`tests/test_fuzzing.py` mutates their samples. To fuzz one for longer, with atheris installed:
`python tests/fuzzing.py TARGET -max_total_time=600`
"""

import json
import sys
import tempfile
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

from spans import otlp


def dataset(ending, data):
    from tallymark import Dataset, UsageError

    Path(f"in.{ending}").write_bytes(data)
    try:
        cases = Dataset.load(f"in.{ending}", encoding="utf-8")
    except UsageError:
        return
    has_padded_keys = any(key != key.strip() for item in cases for key in item)
    for saved in ["out.jsonl", "out.csv"][: 2 - has_padded_keys]:  # a heading is trimmed
        cases.save(saved)
        assert list(Dataset.load(saved, encoding="utf-8")) == list(cases), saved


def reply(data):
    from tallymark import ContextPrecision, Faithfulness, LLMJudge

    text = data.decode(errors="replace")
    for kind in (LLMJudge, Faithfulness, ContextPrecision):
        result = kind(llm=lambda prompt: text).score("q", "a", context=["c"])
        assert "traceback" not in (result.details or {}), result
        assert not result.passed or "{" in text


def threshold(data):
    from tallymark import UsageError
    from tallymark.analysis.thresholds import parse_thresholds

    with suppress(UsageError):
        [found] = parse_thresholds(data.decode(errors="replace"), ["a", "a.b", "x=y"])
        assert 0 <= found.limit <= 1 or found.is_ceiling
        [again] = parse_thresholds(str(found), ["a", "a.b", "x=y"])
        assert (again.metric, round(again.limit / (found.limit or 1) - bool(found.limit), 10)) == (
            found.metric,
            0,
        )


def template(data):
    from tallymark.scorers.judges.templates import Template

    found = Template(data.decode(errors="replace"))
    value = "\ud800{input} {{output}} \\1 }{"
    filled = found.fill(dict.fromkeys(found.names, value))
    assert filled.count(value) == filled.count("\ud800") >= len(found.names)
    assert found.fill({}) == found.text


def traces(data):
    from tallymark import Replay, Step, Trace, UsageError
    from tallymark.core.values import encode
    from tallymark.server.charts import waterfall
    from tallymark.tracing.files import read_file
    from tallymark.tracing.privacy import Privacy

    Path("spans.json").write_bytes(data)
    try:
        spans = list(map(Privacy().cleaner(), read_file("spans.json")))
    except UsageError:
        return
    import msgspec

    stored = {span.id: msgspec.json.decode(encode(span), type=Step) for span in spans}
    replay = Replay(trace := Trace(stored.values()))
    assert len(waterfall(trace)) == len(stored)
    assert encode([replay.summary(), trace.for_scorers(), trace.cost])
    for step in range(len(trace.steps)):
        with suppress(UsageError):
            assert isinstance(replay.fork_at(step).system_prompt, str)


ROW = {"id": 1, "Question": "a", "expected": ["b"], "tags": "x,y", "context": ["c"], "group": 2}
ROW |= {"expected_tools": [{"name": "t", "args": {}}], "needs_review": "no", "cost": 0.1}
TABLE = (
    'Title\n\nid;Input;Expected;tags;context;latency_ms;x (json)\n1;"a ""b""\nc";2;x|y;["c"];3;{}\n'
)
OPENINFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.content": "Hi",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "t",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": "{}",
    "llm.tools.0.tool.json_schema": '{"type": "function", "function": {"name": "t"}}',
    "llm.token_count.prompt": 3,
    "retrieval.documents.0.document.content": "d",
    "input.value": '{"a": 1}',
}
JAEGER = {"traceID": "a1", "spanID": "b2", "startTime": 1, "duration": 2, "references": []}
JAEGER["tags"] = [{"key": key, "value": value} for key, value in OPENINFERENCE.items()]
CLAIMS = [{"claim": "a", "chunk": 1, "reason": "b", "supported": True, "relevant": True}]

TARGETS = {
    "jsonl": (
        partial(dataset, "jsonl"),
        [f'{json.dumps(ROW)}\n{{"messages": [{{"role": "user"}}]}}'],
    ),
    "json": (partial(dataset, "json"), [json.dumps({"name": "n", "cases": [ROW]}, indent=1)]),
    "csv": (partial(dataset, "csv"), [TABLE, "question,answer,output\nq,a,b\n"]),
    "reply": (
        reply,
        [
            '<think>{"score": 0}</think>```json\n{"reasoning": "Fine.", "score": 1}\n```',
            json.dumps({"claims": CLAIMS, "chunks": CLAIMS}),
        ],
    ),
    "threshold": (threshold, ["overall.pass_rate>=90%", "a.b.avg_score=0.5", "x=y=1e-1"]),
    "template": (template, ['Like {"ok": true}: {output} {{ input }} }{']),
    "traces": (traces, [json.dumps(otlp("ab" * 16, "Hi")), json.dumps({"spans": [JAEGER]})]),
}

if __name__ == "__main__":
    import atheris

    target, samples = TARGETS[sys.argv.pop(1)]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("corpus").mkdir()
        with atheris.instrument_imports(include=["tallymark"]):
            for number, sample in enumerate(samples):
                target(sample.encode())
                Path(f"corpus/{number}").write_text(sample)
        atheris.Setup([*sys.argv, "corpus"], target)
        atheris.Fuzz()
