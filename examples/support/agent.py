"""The help desk of a bicycle shop. Rules stand in for a model, so it needs no key."""

import re

from tallymark import AgentResult

ORDERS = {
    "1041": {"item": "helmet", "status": "delivered", "days_ago": 6, "price": 59.00},
    "1042": {"item": "rear light", "status": "in transit", "days_ago": 2, "price": 24.50},
    "1043": {"item": "saddle", "status": "delivered", "days_ago": 45, "price": 89.00},
    "1044": {"item": "tyre pump", "status": "being packed", "days_ago": 0, "price": 32.00},
}
POLICIES = {
    "deliver": "Delivery takes 2 to 4 working days, and is free from $50.",
    "open": "The workshop is open from 9:00 to 18:00, Monday to Saturday.",
    "warrant": "Frames have a warranty of 5 years, and parts have 2 years.",
    "return": "You can return anything within 30 days of delivery.",
}


class HelpDesk:
    def __init__(self, refund_words: str) -> None:
        self.refund_words = re.compile(refund_words, re.IGNORECASE)

    def run(self, message: str) -> AgentResult:
        calls: list[dict] = []
        return AgentResult(self._answer(message, calls), tool_calls=calls)

    def _answer(self, message: str, calls: list[dict]) -> str:
        number = re.search(r"\b\d{4}\b", message)
        if number is None:
            calls.append({"name": "search_policies", "arguments": {"query": message}})
            found = [text for topic, text in POLICIES.items() if topic in message.lower()]
            return found[0] if found else "I will pass this on to a colleague."

        calls.append({"name": "lookup_order", "arguments": {"number": number[0]}})
        order = ORDERS.get(number[0])
        if order is None:
            return f"I cannot find order {number[0]}. Could you check the number?"
        if not self.refund_words.search(message):
            return f"Your {order['item']} is {order['status']}."
        if order["days_ago"] > 30:
            return "I am sorry, that order is past our 30 days for returns."
        calls.append({"name": "issue_refund", "arguments": {"number": number[0]}})
        return f"I have refunded ${order['price']:.2f} for the {order['item']}."


current = HelpDesk(r"refund")

# A change that is meant to understand "money back" and "send it back" as well.
candidate = HelpDesk(r"refund|back")
