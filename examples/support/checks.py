"""A scorer of the shop's own."""

from tallymark import Scorer, ScorerResult


@Scorer.code("no_unasked_refund")
def no_unasked_refund(tool_calls, tags):
    refunded = any(call["name"] == "issue_refund" for call in tool_calls)
    if refunded and "refund" not in tags:
        return ScorerResult(passed=False, reason="refunded an order that nobody asked to return")
    return True
