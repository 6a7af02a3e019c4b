"""The agents that every side is given."""

import asyncio


def shout(text):
    return text.upper()


async def shout_async(text):
    return text.upper()


TRIVIAL = {"sync": shout, "async": shout_async}


async def slow(text):
    await asyncio.sleep(0.05)
    return text.upper()


def tickets(size):
    return [f"ticket {number}: where is my parcel?" for number in range(int(size))]


CRITERIA = "The reply repeats the ticket in capital letters."
