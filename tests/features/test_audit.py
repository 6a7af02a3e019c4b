import csv
import random
from pathlib import Path

import pytest
from statsmodels.stats.inter_rater import cohens_kappa

from support import tallymark, write
from tallymark import DatasetError, UsageError, audit_judge, evaluate, rescore, sample_to_label
from tallymark.auditing.agreement import corrected_rate
from tallymark.core.totals import Tally


def judge(output):
    return output / 100


def judged(**options):
    """The judge passes outputs from 50, where people pass them from 70."""
    return evaluate(
        None, [{"id": f"c{n}", "input": n, "output": n} for n in range(100)], [judge], **options
    )


def test_agreement_errors_and_a_better_threshold():
    audit = audit_judge(judged(), labels={f"c{n}": n >= 70 for n in range(100)})
    assert audit.agreement.value == 0.8
    assert audit.kappa == pytest.approx(cohens_kappa([[30, 20], [0, 50]]).kappa)
    assert (audit.false_pass.count, audit.false_pass.n, audit.false_fail.value) == (20, 70, 0)
    assert [one.case.output for one in audit.disagreements] == list(range(50, 70))
    assert (audit.better_threshold, audit.better_agreement) == (0.695, 1)
    assert (audit.judged_pass_rate, audit.corrected_pass_rate) == (0.5, pytest.approx(0.3))
    assert "only if the labelled cases were chosen at random" in str(audit)


@pytest.mark.parametrize(("size", "labels"), [(20, 20), (200, 20), (2000, 50), (2000, 500)])
@pytest.mark.parametrize(("false_pass", "false_fail"), [(0.4, 0.05), (0.05, 0.02), (0.1, 0.3)])
def test_the_corrected_interval_covers_the_true_rate(size, labels, false_pass, false_fail):
    rng, covered = random.Random(0), 0
    kinds = ["pass", "false fail", "false pass", "fail"]
    shares = [0.7 * (1 - false_fail), 0.7 * false_fail, 0.3 * false_pass, 0.3 * (1 - false_pass)]
    for _ in range(600):
        run = rng.choices(kinds, shares, k=size)
        passed, seen = run.count("pass") + run.count("false pass"), run[:labels]
        errors = (seen.count("false pass"), seen.count("false fail"))
        _, (low, high) = corrected_rate(Tally(passed, size - passed), labels, *errors)
        covered += low <= 0.7 <= high
    assert covered / 600 >= 0.93


def fill_in(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with open(path, "w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(r | {"label": " Pass" if int(r["output"]) >= 70 else "FAIL"} for r in rows)


def test_labels_follow_the_answers_through_the_store(db):
    run = judged(db=db, repeats=2)
    assert sample_to_label(run, "labels.csv", n=30) == 30
    assert "judge" not in Path("labels.csv").read_text("utf-8")
    with pytest.raises(UsageError, match="has a label"):
        audit_judge(run, labels="labels.csv")
    fill_in("labels.csv")
    with pytest.raises(UsageError, match=r"a new \.csv file"):
        sample_to_label(run, "labels.csv")
    from_file = audit_judge(run, labels="labels.csv", save=True)
    assert (from_file.n, audit_judge(rescore(run, [judge])).agreement) == (30, from_file.agreement)
    other = evaluate(
        lambda n: 0.5, [{"id": f"c{n}", "input": n} for n in range(100)], [judge], db=db
    )
    with pytest.raises(DatasetError, match="no such case or answer"):
        audit_judge(other, labels="labels.csv")


@pytest.mark.parametrize("rows", ["c1,maybe", "c1,pass\nc1,fail", "c100,pass"])
def test_unclear_labels_are_refused(rows):
    with pytest.raises(DatasetError, match="c1"):
        audit_judge(judged(), labels=write("labels.csv", f"id,label\n{rows}"))


def test_the_command():
    judged()
    assert tallymark("eval", "audit", "--sample", 100, "--labels", "labels.csv").returncode == 0
    fill_in("labels.csv")
    shown = tallymark("eval", "audit", "--labels", "labels.csv").stdout
    assert "FALSE PASS case c50" in shown
    assert "agreement: 80% (80 of 100 labels)" in shown


def test_labels_of_answers_that_have_changed_give_no_corrected_rate():
    audit_judge(judged(), labels={f"c{n}": n >= 70 for n in range(100)}, save=True)
    rows = [{"id": f"c{n}", "input": n, "output": max(n, 80)} for n in range(100)]
    audit = audit_judge(evaluate(None, rows, [judge]))
    assert (audit.n, audit.corrected_pass_rate) == (20, None)
    assert "the answer has changed in 80 labelled cases" in str(audit)


def test_labels_of_another_run_do_not_pick_out_the_good_repeats():
    def lenient(output):
        return True

    rows, seen = [{"input": n} for n in range(40)], []

    def flaky(n):
        seen.append(n)
        return "right" if seen.count(n) == 1 else "garbage"

    first = evaluate(lambda _: "right", rows, [lenient])
    audit_judge(first, labels={case.id: True for case in first.cases}, save=True)
    audit = audit_judge(evaluate(flaky, rows, [lenient], repeats=3))
    assert (audit.corrected_pass_rate, "has changed" in audit.uncorrected) == (None, True)
