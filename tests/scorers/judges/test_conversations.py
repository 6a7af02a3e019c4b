import re

import pytest

from support import never_called
from tallymark import ConversationCoherence, GoalCompletion, RoleAdherence, UsageError, evaluate

JUDGED = ["knowledge_retention", "conversation_relevancy"]


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def shown(provider):
    return re.findall(r"<(\w+)-\w+>\n(.*)\n", provider.seen[-1].prompt)


def test_coherence_counts_corrections_and_jumps_and_holds_its_threshold():
    turns = chat("Where is my order?", "Your order is late.", "Why is it late?", "My mistake: sun!")
    result = ConversationCoherence(mode="heuristic").score(turns=turns)
    assert (result.score, result.passed) == (pytest.approx(1 - 2 / 6), True)
    assert result.reason.startswith("turn 4 has a correction")
    assert not ConversationCoherence(mode="heuristic", threshold=0.7).score(conversation=turns)
    assert ConversationCoherence(mode="heuristic").score(turns=turns[:1]).skipped


def test_goal_completion_goes_by_the_assistants_words_and_holds_its_threshold():
    goal = "book a table for Friday"
    assert GoalCompletion(mode="heuristic").score(goal=goal, turns=chat(goal, "No.")).score == 0
    result = GoalCompletion(mode="heuristic").score(output="I did book the table.", expected=goal)
    assert (result.score, result.reason) == (
        pytest.approx(0.6 * 2 / 3 + 0.4 / 2),
        "never says friday",
    )
    assert not GoalCompletion(mode="heuristic", threshold=0.7).score(
        output="I did book the table.", expected=goal
    )
    checklist = GoalCompletion(mode="heuristic").score(
        output="Table booked.", goal="- table booked\n- taxi sent"
    )
    assert checklist.score == pytest.approx(0.4 / 2 + 0.3 / 3 + 0.3 / 2)


@pytest.mark.parametrize("kind", [ConversationCoherence, GoalCompletion])
def test_the_threshold_holds_when_judged(provider, kind):
    provider.says({"reasoning": "Mostly.", "score": 0.6})
    terms = {"turns": chat("Hi", "Hello"), "goal": "greet"}
    assert [kind(mode="llm", threshold=t).score(**terms).passed for t in (0.6, 0.7)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("row", "reply", "texts"),
    [
        ({"input": chat("a", "b", "c")}, "new", "a b c new"),
        ({"input": "c", "conversation": chat("a", "b", "c")}, "new", "a b c new"),
        ({"input": "c", "turns": chat("a", "b")}, "new", "a b c new"),
        ({"input": chat("a", "b", "c")}, "b", "a b c b"),
        ({"input": "a"}, chat("a", "b", "c", "new"), "a b c new"),
        ({"input": chat("a", "b", "c")}, chat("a", "b", "c", "new"), "a b c new"),
        ({"input": chat("a", "b", "c")}, chat("a", "new")[1:], "a b c new"),
    ],
)
def test_a_live_agents_answer_is_always_part_of_what_is_judged(provider, row, reply, texts):
    results = evaluate(lambda _: reply, [row], JUDGED)
    assert results.cases[0].outcome == "passed"
    names = ["user1", "assistant2", "user3", "assistant4"]
    assert shown(provider) == list(zip(names, texts.split(), strict=True))


def test_the_role_comes_from_the_judge_the_case_or_the_system_message(provider):
    turns = chat("Hi", "Arr")
    assert RoleAdherence("A pirate.").score(turns=turns, role="A clerk.")
    assert shown(provider)[0] == ("role", "A pirate.")
    assert RoleAdherence().score(turns=[{"role": "system", "content": "Be a pirate."}, *turns])
    assert RoleAdherence().score(turns=turns).skipped


def test_a_broken_conversation_is_refused_up_front(provider):
    with pytest.raises(UsageError, match="a message that is a str"):
        evaluate(never_called, [{"input": "q", "conversation": ["Hi", "Hello"]}], JUDGED)


def test_a_live_agent_gets_no_credit_for_its_history():
    row = {"input": chat("Hi", "Shall I get a table booked?", "Yes"), "goal": "table booked"}
    for reply in ("I refuse.", ""):
        assert (
            evaluate(lambda _, r=reply: r, [row], [GoalCompletion(mode="heuristic")])
            .cases[0]
            .outcome
            == "failed"
        )
    assert (
        GoalCompletion(mode="heuristic")
        .score(output="Paris", expected=["Paris", "the capital"])
        .score
        == 1
    )


@pytest.mark.parametrize("scorer", ["goal_completion", "conversation_coherence"])
def test_the_judge_is_asked_unless_words_are_to_be_counted(provider, scorer):
    provider.says({"reasoning": "It was not booked.", "score": 0})
    chat = [{"role": "user", "content": "Book my flight to Paris."}]
    case = {"input": chat, "goal": "flight to Paris booked"}
    said = "I could not get your flight to Paris booked"
    run = evaluate(lambda _: said, [case], [scorer], judge="openai:gpt-4o-mini")
    assert (run.cases[0].outcome, len(provider.seen)) == ("failed", 1)
