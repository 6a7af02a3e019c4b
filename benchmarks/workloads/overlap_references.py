import sys
from time import perf_counter

from rapidfuzz.distance import Levenshtein
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import BLEU
from texts import pairs

rouge, bleu = RougeScorer(["rougeL"]), BLEU(effective_order=True)
metric = {
    "rouge-l": lambda a, b: rouge.score(b, a)["rougeL"].fmeasure,
    "bleu": lambda a, b: bleu.sentence_score(a, [b]).score / 100,
    "levenshtein": lambda a, b: Levenshtein.normalized_similarity(a.lower(), b.lower()),
}[sys.argv[1]]
texts = list(pairs(2000, [150]))
started = perf_counter()
scores = [metric(output, expected) for output, expected in texts]
print(perf_counter() - started, sum(scores) / len(scores), len(scores))
