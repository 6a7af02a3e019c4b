"""The agents that every side is given."""


def shout(text):
    return text.upper()


async def shout_async(text):
    return text.upper()


TRIVIAL = {"sync": shout, "async": shout_async}
