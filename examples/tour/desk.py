"""A bicycle shop's help desk, and its judges. Every "model" here is a script: no key, no cost."""

import json
import random
import re

from tallymark import AgentResult

TOPICS = {
    "orders": (
        "Where is my order {n}? It has been over a week.",
        "Order {n} left our warehouse on Monday and should arrive within 2 working days.",
        "Order {n} left our warehouse on Monday and should arrive within 10 working days.",
        ["find_order", "track_parcel"],
    ),
    "refunds": (
        "The saddle in order {n} does not fit. Can I get my money back?",
        "Yes. Send the saddle back within 30 days, and we refund order {n} in full.",
        "Yes. Keep the saddle, and we refund order {n} in full today.",
        ["find_order", "return_policy"],
    ),
    "warranty": (
        "The frame I bought in order {n} has a crack near the seat post. Is that covered?",
        "Frames have a 5-year warranty. Stop riding it, and send us a photo of the crack.",
        "Frames have a lifetime warranty. Send us a photo of the crack.",
        ["find_order", "warranty_terms"],
    ),
    "shipping": (
        "Can order {n} go to Norway instead?",
        "We can send order {n} to Norway for 19 euros, as long as it has not left yet.",
        "We can send order {n} to Norway free of charge.",
        ["find_order", "shipping_rates"],
    ),
}
ANSWERS = {}


def cases(size: int) -> list[dict]:
    rng, made = random.Random(1), []
    for number in rng.sample(range(1000, 9999), size):
        topic = rng.choice(list(TOPICS))
        asked, right, wrong = (text.format(n=number) for text in TOPICS[topic][:3])
        calls = [{"name": "find_order", "arguments": {"order": number}}, TOPICS[topic][3][1]]
        ANSWERS[asked] = (topic, number, right, wrong)
        made.append({"input": asked, "expected": right, "tags": [topic], "expected_tools": calls})
    return made


def agent(slips: float, weak_topic: str = "", crashes: float = 0):
    """Return an agent that gets about a share of `slips` wrong, and more of one topic."""

    def help_desk(question: str) -> AgentResult:
        topic, number, right, wrong = ANSWERS[question]
        rng, timing = random.Random(number), random.Random(number + slips)
        if timing.random() < crashes:
            raise TimeoutError("the order system did not answer in 20 s")
        is_wrong = rng.random() < slips + 0.4 * (topic == weak_topic) + timing.gauss(0, 0.03)
        calls = [{"name": "find_order", "arguments": {"order": number}, "output": "found"}]
        calls += [
            {"name": "issue_refund" if is_wrong and topic == "refunds" else TOPICS[topic][3][1]}
        ]
        return AgentResult(
            wrong if is_wrong else right,
            calls,
            context=[right, "Our shop is open on weekdays from 9 to 18."],
            cost=timing.uniform(0.001, 0.003),
            latency_ms=timing.lognormvariate(6.8, 0.4),
        )

    help_desk.__qualname__ = "help_desk"
    return help_desk


def judge(prompt: str) -> str:
    """Checks each sentence of the output against the rest of the prompt, a little too kindly."""
    output = re.search(r"(?s)<output-\w+>\n(.*?)\n</output", prompt)[1]
    rest = prompt.replace(f"\n{output}\n</output", "")
    claims = [
        {"claim": claim, "supported": claim in rest}
        | {"reason": "The context says so." if claim in rest else "The context says otherwise."}
        for claim in re.split(r"(?<=\.) ", output)
    ]
    if '"claims"' in prompt:
        return json.dumps({"claims": claims})
    if all(claim["supported"] for claim in claims):
        return json.dumps({"reasoning": "It answers the question, and is correct.", "score": 5})
    if "Norway" in output:
        return json.dumps({"reasoning": "A friendly and direct answer.", "score": 4})
    return json.dumps({"reasoning": "It promises what the shop's terms do not.", "score": 2})
