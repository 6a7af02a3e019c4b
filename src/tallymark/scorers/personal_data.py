"""Finds personal data and credentials in text. Every pattern is bounded, so time is linear."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from functools import cache

import phonenumbers
from stdnum import luhn, numdb
from stdnum.us import ssn

from tallymark.core.secrets import KEY_SHAPES, MARK, is_random, secrets_in

Span = tuple[int, int]

_REACH = 40
_IMAGE_TYPES = ("png", "jpg", "jpeg", "gif", "svg", "webp")  # "a@2x.png" is no address

# Words just before a number that say it is something else.
_OTHER_NUMBER = re.compile(
    r"(?i)(?:\b(?:order|invoice|tracking|ticket|ref(?:erence)?|sku|isbn|serial|part|item|case|"
    r"booking|confirmation|transaction|shipment|parcel|account|model|id|version|build|licen[cs]e|"
    r"passport|zip|postcode|code|section|chrome|firefox)\b"
    r"(?:[\s#:.*]|\b(?:number|no|nr|id|is|was)\b){0,8}|[$€£¥₹] ?|==)$"
)
_NUMBERED = re.compile(r"(?i)\b(?:order|invoice|tracking|ticket|ref\w*)(?: n\w*\.?| id)? $")
_PHONE_WORDS = re.compile(
    r"Phone|(?i:(?<![a-z])(?:tele|cell)?phone|\b(?:call(?:s|ed|ing)?|ring|dial|tel|mobile?|cell|fax|text|sms|whatsapp|reach|"
    r"contact|hotline|messages?|answer(?:s|ing)?|office|(?:my|his|her|their|your) number|"
    r"t[eé]l[eé]fon\w*|tél|handy|móvil)\b|电话|手机|電話|телефон)"
)
_CARD_WORDS = re.compile(r"(?i)\b(?:card|cc|visa|mastercard|maestro|amex|credit|debit)")
_SSN_WORDS = re.compile(r"(?i)(?<![a-z])ssn|social[ _]?security|tax id")

# The first digits and the lengths of the large card networks.
_CARD_NUMBERS = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3(?:0[0-59]|[689]\d)\d{11,13}"
    r"|35\d{14,17}|(?:1800|2131)\d{11}|(?:5[06-8]|6\d)\d{14,17}"
)
_NOT_A_PHONE = re.compile(
    r"(?:19|20)\d\d([-./ ])\d\d?\1\d\d?(?: \d\d?)?"  # a date, and perhaps its hour
    r"|\d\d?([-./])\d\d?\2(?:19|20)\d\d(?: \d\d?)?"
    r"|(?:19|20)\d\d[- ](?:19|20)\d\d|[012]\d[03]0-[012]\d[03]0"  # years; opening hours
    r"|\d+\.\d+|[1-9]\d{0,2}(?:[. ]\d{3})*[. ]000"  # amounts
    r"|\d{1,3}(?:\.\d{1,3}){3}|\d{3}-\d\d-\d{4}"  # an IP address; an SSN
)
_PLAINLY_A_PHONE = re.compile(
    r"(?:(?:00)?1[-. ])?(?:\(\d{3}\) ?|\d{3}[-.])\d{3}[-. ]\d{4}"  # North America
    r"|\(0?\d{2,4}\) ?\d{3,5}[-. ]?\d{3,4}"  # an area code in brackets
    r"|(?=(?:\D?\d){9,12}$)0[1-9]\d{0,3}(?:[-. ]\d{2,8}){1,4}"  # a trunk prefix
)

# In ASCII mode, a number that touches a Chinese or Japanese word still stands alone.
_EMAIL = re.compile(
    r"@(?<=[\w+-]@)(?:[^\W_][\w-]{0,62}\.){1,8}([A-Za-z]{2,24}|[а-я]{2,8})(?![A-Za-z]|:\w+/)"
)
_CARD = re.compile(
    r"\d(?<![\w.+-]\d)\d{3}"
    r"(?:\d{8,15}|([ -])\d{4}\1\d{4}\1\d{1,4}(?:\1\d{3})?|([ -])\d{6}\2\d{4,5})"
    r"(?!\w|[.-]\d)",
    re.ASCII,
)
_SSN = re.compile(r"\d(?<![\w.]\d)(?<!\d-\d)\d\d([- ]?)\d\d\1\d{4}(?!\w|[.-]\d)", re.ASCII)
_PHONE = re.compile(
    r"[+(\d](?<![\w#+-].)(?<!\d[.:].)"
    r"(?:[ .-]?[()]?[ .-]?\d){6,18}(?![\d%]|[.:-]\d)(?=x\d|ext|\b)",
    re.ASCII,
)
_IBAN = re.compile(r"(?<!\w)(?=(([A-Za-z]{2})\d\d ?[A-Za-z\d][A-Za-z\d ]{10,58}))", re.ASCII)
_LETTERS_AS_DIGITS = {ord(c): str(int(c, 36)) for c in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"}
# The name of a program before its version, as in a browser's "Chrome/120.0.6099.71".
_PRODUCT = re.compile(r"(?:^|[\s(;,\"'`])(?:[A-Z][\w-]*/|rv:|[Vv]ersion=)$")
_IPV4 = re.compile(r"\d(?<![\w.]\d)\d{0,2}(?:\.\d{1,3}){3}(?!\w|\.\d)", re.ASCII)
_IPV6 = re.compile(r"(?<![\w:])[\da-fA-F]{4}(?::[\da-fA-F]{0,4}){2,7}(?![\w:])", re.ASCII)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_API_KEY = re.compile(KEY_SHAPES, re.ASCII)
_IS = r"""["'*]{0,3}(?:(?: for(?: \w+){1,3})? is:?|[ *]{0,3}[:=])[ *"'`]{0,4}"""
_NAMED_KEY = re.compile(
    rf"(?i)(?:key|token|secret){_IS}(?P<key>[\w/+=-]{{24,400}})"
    r"|(?:bearer|basic) (?P<header>[\w.~+/=-]{24,400})"
    rf"""|password{_IS}(?!https?:)(?P<password>[^\s"'`]{{12,200}})"""
    r"|://[\w.-]{1,64}:(?P<url>[^\s/@]{8,200})@",
    re.ASCII,
)


def _before(found: re.Match[str], reach: int = _REACH) -> str:
    """Return the text just before a match."""
    return found.string[max(0, found.start() - reach) : found.start()]


def _near(words: re.Pattern[str], text: str, found: re.Match[str], after: int = 0) -> bool:
    return bool(words.search(text, max(0, found.start() - _REACH), found.end() + after))


def _follows(words: re.Pattern[str], text: str, found: re.Match[str]) -> bool:
    return bool(words.search(text, max(0, found.start() - _REACH), found.start()))


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _overlapping(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield matches that may overlap: one that is rejected must not use up a real one."""
    position = 0
    while found := pattern.search(text, position):
        yield found
        position = found.start() + 4


def _emails(text: str) -> Iterator[Span]:
    for found in _EMAIL.finditer(text):
        name = re.search(r"[\w.%+-]+$", _before(found, 64))
        if name and found[1].lower() not in _IMAGE_TYPES:
            yield found.start() - len(name[0]), found.end()


def _cards(text: str) -> Iterator[Span]:
    for found in _overlapping(_CARD, text):
        digits = _digits(found[0])
        # Three more digits may be the security code.
        for number in (digits, digits[:16]) if found[1] and len(digits) == 19 else (digits,):
            is_named, is_issued = _near(_CARD_WORDS, text, found), _CARD_NUMBERS.fullmatch(number)
            is_likely = (is_named or is_issued) and not _follows(_OTHER_NUMBER, text, found)
            is_plainly_one = is_issued and (is_named or found[1] == " ")
            if (is_likely or is_plainly_one) and luhn.is_valid(number):
                yield found.span()
                break


def _ssns(text: str) -> Iterator[Span]:
    for found in _SSN.finditer(text):
        is_likely = found[1] == "-" and not _follows(_OTHER_NUMBER, text, found)
        if (is_likely or _near(_SSN_WORDS, text, found)) and ssn.is_valid(_digits(found[0])):
            yield found.span()


def _phones(text: str) -> Iterator[Span]:
    for found in _PHONE.finditer(text):
        number = found[0]
        if not 7 <= len(_digits(number)) <= 15 or _NOT_A_PHONE.fullmatch(number):
            continue
        if number.startswith(("+", "00")) and not number.isdigit():
            if phonenumbers.is_possible_number_string("+" + number.lstrip("+0"), "ZZ"):
                yield found.span()
                continue
        is_plain = _PLAINLY_A_PHONE.fullmatch(number)
        is_named = _near(_PHONE_WORDS, text, found, after=12)
        if number.isdigit():  # a bare number is most often an amount or an id
            is_named = is_named and _is_bare_phone(found)
        if is_plain and is_named and "#" not in _before(found, 2):
            if not _follows(_NUMBERED, text, found):
                yield found.span()
        elif (is_plain or is_named) and not _follows(_OTHER_NUMBER, text, found):
            yield found.span()


def _is_bare_phone(found: re.Match[str]) -> bool:
    *earlier, since_cue = _PHONE_WORDS.split(_before(found))
    has_other_words = earlier and re.search(
        r"(?i)\b(?!me|us|at|on|is|number|no\b)[a-z]{2}", since_cue
    )
    return len(found[0]) >= 9 or not has_other_words


def _ibans(text: str) -> Iterator[Span]:
    for found in _IBAN.finditer(text):
        if length := _iban_length(found[2].upper()):
            number = found[1].replace(" ", "")[:length].upper()
            digits = (number[4:] + number[:4]).translate(_LETTERS_AS_DIGITS)
            if len(number) == length and int(digits) % 97 == 1:
                whole = re.compile(rf"(?: ?\w){{{length}}}(?!\w)", re.ASCII)
                if spaced := whole.match(text, found.start()):
                    yield spaced.span()


@cache
def _iban_length(country: str) -> int:
    """Return how long a country's IBANs are, or 0 if it has none."""
    layout = numdb.get("iban").info(country)[0][1].get("bban")
    return 4 + sum(map(int, re.findall(r"\d+", layout))) if layout else 0


def _ip_addresses(text: str) -> Iterator[Span]:
    for pattern in (_IPV4, _IPV6):
        for found in pattern.finditer(text):
            try:
                address = ipaddress.ip_address(found[0])
            except ValueError:
                continue
            if address.is_loopback or address.is_unspecified or found[0].startswith("255."):
                continue  # it is nobody's
            is_version = found[0].endswith(".0.0") or _PRODUCT.search(_before(found))
            is_named = re.search(r"(?i)\bip", _before(found, 16))
            is_word = not re.search(r"\d", found[0])
            is_likely = is_named or not (is_version or _follows(_OTHER_NUMBER, text, found))
            if is_likely and not is_word:
                yield found.span()


def _api_keys(text: str) -> Iterator[Span]:
    # A stored output has a mark where it had a secret.
    known = (re.escape(secret) for secret in secrets_in(text))
    yield from (found.span() for found in re.finditer("|".join([MARK, *known]), text))
    for pattern in (_API_KEY, _NAMED_KEY):
        for found in pattern.finditer(text):
            key = found[found.lastgroup or 0]
            if is_random(key) and not re.fullmatch(r"\w{8}(-\w{4}){3}-\w{12}", key):
                yield found.span(found.lastgroup or 0)


def _private_keys(text: str) -> Iterator[Span]:
    return (found.span() for found in _PRIVATE_KEY.finditer(text))


# The surest kinds come first: text that one has claimed is not reported again.
FINDERS: dict[str, Callable[[str], Iterator[Span]]] = {
    "private_key": _private_keys,
    "api_key": _api_keys,
    "email": _emails,
    "iban": _ibans,
    "credit_card": _cards,
    "ssn": _ssns,
    "ip_address": _ip_addresses,
    "phone": _phones,
}
