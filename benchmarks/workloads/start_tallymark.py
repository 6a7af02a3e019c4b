from tallymark import evaluate

cases = [{"input": "left", "expected": "LEFT"}, {"input": "right", "expected": "RIGHT"}]
results = evaluate(lambda text: text.upper(), cases, ["exact_match"], concurrency=100)
print(results.summary())
print(results.metrics["exact_match"].passed)
