import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from tallymark import BLEUScore, ChrF, LevenshteinDistance, ROUGEScore, TokenF1, UsageError

PIECES = ["the", "The", "cat", "sat", "on", "mat", "it's", "3", "1,000", "2.5", "é", "&amp;", "_"]
PIECES += [" "] * 8 + [*".,-\n()$\"/'", "<skipped>"]
texts = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
any_text = texts | st.text(st.characters(codec="ascii"), max_size=40)
references = st.lists(any_text.filter(str.strip), min_size=1, max_size=3)

SCORERS = [BLEUScore(), ChrF(), TokenF1(), LevenshteinDistance()]
SCORERS += [ROUGEScore("rouge-1"), ROUGEScore("rouge-l")]


def score(scorer, output, expected):
    return scorer.score(input="q", output=output, expected=expected).score


@given(any_text, references, st.sampled_from([4, 2]))
def test_bleu_is_sacrebleus(output, expected, max_n):
    bleu = sacrebleu.BLEU(effective_order=True, max_ngram_order=max_n)
    reference = bleu.sentence_score(output, expected).score / 100
    assert score(BLEUScore(max_n), output, expected) == pytest.approx(reference, abs=1e-6)


@given(any_text, references)
def test_chrf_is_sacrebleus(output, expected):
    reference = sacrebleu.sentence_chrf(output, expected).score / 100
    assert score(ChrF(), output, expected) == pytest.approx(reference, abs=1e-6)


@given(any_text, references, st.sampled_from(["rouge1", "rouge2", "rougeL"]))
def test_rouge_is_rouge_scores(output, expected, variant):
    output, *expected = (text.replace("é", "e") for text in (output, *expected))
    reference = RougeScorer([variant]).score_multi(expected, output)[variant].fmeasure
    assert score(ROUGEScore(variant), output, expected) == pytest.approx(reference, abs=1e-6)


def test_bleu_of_chinese_is_sacrebleus_with_its_chinese_tokenizer():
    output, expected = "今天天气很好，我们去公园。", "今天天气不错，我们去公园。"
    reference = sacrebleu.sentence_bleu(output, [expected], tokenize="zh").score / 100
    assert score(BLEUScore(), output, expected) == pytest.approx(reference)


@pytest.mark.parametrize("scorer", SCORERS, ids=repr)
@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("good morning", "good evening"),
        ("今天天气很好", "今天天气不好"),
        ("コーヒーをください", "お茶をください"),
        ("วันนี้อากาศดี", "วันนี้อากาศร้อน"),
        ("आज मौसम अच्छा है", "आज मौसम खराब है"),
        ("доброе утро", "доброе дело"),
        ("صباح الخير", "صباح النور"),
    ],
)
def test_every_script(scorer, text, changed):
    assert score(scorer, text, text) == 1
    assert 0 < score(scorer, changed, text) < 1
    assert score(scorer, "", text) == 0
    assert score(scorer, text, [changed, text]) == 1


def test_words_are_not_broken_at_their_marks():
    assert score(ROUGEScore(), "किताब", "कुतुब") == 0
    assert score(ROUGEScore(), "cafe\u0301", "caf\u00e9") == 1


def test_token_f1_and_levenshtein():
    assert score(TokenF1(), "The Eiffel Tower, in Paris.", "eiffel tower") == pytest.approx(2 / 3)
    assert [score(TokenF1(), a, "35") for a in ("3.5", "-35", "35.")] == [0, 0, 1]
    assert (score(TokenF1(), "A.", "a"), score(TokenF1(), "The", "A")) == (1, 0)
    assert score(LevenshteinDistance(), "Kitten", "sitting") == pytest.approx(4 / 7)


def test_texts_too_long_to_align_are_refused_quickly():
    result = LevenshteinDistance().score(output="a" * 10**6, expected="b" * 10**6)
    assert (result.outcome, "too long to align" in result.reason) == ("errored", True)
    with pytest.raises(UsageError, match="rouge-1, rouge-2 or rouge-l"):
        ROUGEScore("rouge-w")
