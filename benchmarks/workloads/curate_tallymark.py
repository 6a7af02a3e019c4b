import sys

from tallymark import Dataset

cases = Dataset.from_traces(limit=None, db=sys.argv[1])
cases.to_jsonl("cases.jsonl")
print(len(cases))
