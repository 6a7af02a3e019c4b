import sys

from tallymark import LLMClient, evaluate

url, size = sys.argv[1:]
CLAIM = "Parcels sent from depot {} reach every mainland address in two days. "
cases = [
    {
        "input": f"How long do parcels from our six depots take to arrive in region {n}?",
        "output": "".join(CLAIM.format(depot) for depot in range(6)),
        "expected": "".join(CLAIM.format(depot) for depot in range(6)),
        "context": [(CLAIM.format(depot) * 10)[:500] for depot in range(5)],
    }
    for n in range(int(size))
]
scorers = ["faithfulness", "answer_relevancy", "context_precision", "context_recall"]
results = evaluate(None, cases, scorers, judge=LLMClient("vllm:judge", base_url=url))
for case in results.cases:
    assert [bool(c["reason"]) for c in case.scores["faithfulness"].details["claims"]] == [True] * 6
print(sum(case.outcome == "passed" for case in results.cases))
