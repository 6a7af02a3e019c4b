"""How much of a long list goes into one reply."""

from collections.abc import Iterable, Iterator
from typing import Annotated, TypeVar

from litestar.params import QueryParameter

from tallymark.core.values import encode

T = TypeVar("T")

Start = Annotated[
    int, QueryParameter(ge=0, le=2**53, description="0, or the `next` of the last page.")
]
Limit = Annotated[int, QueryParameter(ge=1, le=2000, description="A page may hold fewer.")]

_PAGE_BYTES = 4 * 2**20


def within_a_page(items: Iterable[T], limit: int) -> Iterator[T]:
    """Yield up to `limit` items, and fewer if they are large."""
    size = 0
    for number, item in enumerate(items, 1):
        yield item
        size += len(item if isinstance(item, str) else encode(item))
        if number == limit or size > _PAGE_BYTES:
            return
