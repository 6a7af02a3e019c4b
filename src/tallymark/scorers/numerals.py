"""Reads the numbers in a text, as people and models write them in any script."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Context, Decimal
from typing import Any

from msgspec import Struct

from tallymark.scorers.words import UNSPACED, unicode_pattern


class Notation(Struct, frozen=True):
    """Digits that are not a number by themselves, and can only be compared as a whole."""

    text: str
    is_amount: bool = False
    """True of a formula such as 2√3; false of a date, a time or a version."""

    def __str__(self) -> str:
        return self.text


_FLOAT = Context(prec=15)  # digits past these are noise, as in 0.30000000000000004
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万": 4, "萬": 4}
_SCALES |= {"亿": 8, "億": 8, "만": 4, "억": 8}
_SHORT_SCALES = {"k": " thousand", "m": " million", "b": " billion"}

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?:[012]?\d|3[01])(?:st|nd|rd|th)?(?![\d:]|[.,]\d)"
_YEAR = r"[12]\d{3}(?!\d|[.,]\d)"
_HALF_OF_DAY = r"[ ]?[ap]\.?m\b"
_SYMBOL = r"(?:\\(?:sqrt|frac|(?:pi|ln|log|sin|cos|tan)(?![a-z]))|sqrt(?=\()|[√π]|\)\^|(?<=\d)i\b)"
_OPERATOR = r"[ ]?[-+*/][ ]?"
_TOKEN = re.compile(
    rf"""
      (?P<named_date>
          \b{_MONTH} [ ] (?: {_DAY} (?: ,?[ ]{_YEAR} | (?<=[a-z]) | (?![ ]?[a-z]) ) | {_YEAR} )
        | \b{_DAY} \.? [ -] (?:of[ ])? (?!may[ ][a-z]) {_MONTH} (?: ,?[ -]{_YEAR} )?
      )
    | (?P<date>
          \d{{4}}[年년] [ ]? \d\d?[月월] (?: [ ]? \d\d?[日号일] )? | \d\d?[月월] [ ]? \d\d?[日号일]
        | \d++ (?P<between> [-/] ) \d++ (?: (?P=between) \d++ )+
        | [12]\d{{3}} - (?:0[1-9]|1[0-2]) (?!\d)
        | (?! [1-9]\d{{0,2}} (?:\.\d{{3}})+ (?![.]?\d) ) \d++ (?: \.\d++ ){{2,}}
      )
    | (?P<time>
          \d++ (?: :\d++ )+ (?: \.\d+ )? (?: {_HALF_OF_DAY} | (?<=:\d\d:\d\d) [-+]\d\d:\d\d )?
        | \d\d? (?: \.\d\d )? {_HALF_OF_DAY} | \d\d? [h点时時] \d\d (?!\d)
      )
    | (?P<minus> (?<![\w)\]%.}}-]) - )?
      (?: (?P<formula>
            (?: [\d.]{{1,20}}+ {_OPERATOR} ){{0,4}} [\d.]{{0,20}}+ {_SYMBOL} (?: [ ](?=\d) )?
            (?: {_SYMBOL} | [\d{{}}()^] | \.\d | {_OPERATOR} (?= \d | {_SYMBOL} ) )*+
          )
        | (?: (?<![\d.,]) (?P<whole> \d++ ) [ ] (?=\d\d?/\d\d?(?![\d/])) )?  # the 1 of "1 1/2"
          (?P<digits>
              \d{{1,3}} (?: [ '_] \d{{3}} (?!\d) )+ (?: [.,] \d+ )?
            | (?: \d++ | (?<![\w.]) (?=\.\d) ) (?: [.,] \d++ )*
          )
          (?: (?P<exponent> e [-+]? \d{{1,3}} ) (?!\d)
            | (?: / | [ ]/[ ] ) (?P<over> -? \d++ (?: \.\d+ )? )
            | \^ [{{(]? (?P<power> -? \d++ (?: [./] \d+ )? ) [}})]?
          )?
          (?: [ ]{{0,3}} (?P<scale> thousand | million | billion | trillion ) \b )?
      )
    """,
    re.VERBOSE,
)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{2})*,\d{3}|(?:,\d{3})+)(?:\.\d+)?")
_GROUPED_BY_POINTS = re.compile(r"[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})")

_SIGNS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d", "-")
    | dict.fromkeys("\xa0\u2007\u2009\u202f", " ")
    | dict.fromkeys("\u061c\u200b\u200e\u200f\u2060")
    | {"\u066b": ".", "\u066c": ",", "\u2044": "/", "\uff0f": "/", "\uff04": "$"}
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")

# Other ways to write a number, each with what `_TOKEN` reads in its place.
_MARKDOWN: tuple[tuple[str, Any], ...] = ((r"(?<=\d)\*\*(?=-?\d)", "^"), (r"\*\*|`", ""))
_LATEX: tuple[tuple[str, Any], ...] = (
    (r"\{ ?- ", "{-"),
    (r"\\(?:text|mathrm|mathbf|textbf|boxed)\{([^{}]*)\}", r"\1"),
    (r"\\(?:left|right|!)|\\(?=[$%])", ""),
    (r"\\[,;: ]|(?<=\d)~(?=\d{3})", " "),
    (r"\{([,.])\}", r"\1"),
    (r"\\[dt]frac", r"\\frac"),
    (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"(?<=\d)(?=\\frac)", " "),
    (r"- ?\\frac\{-", r"\\frac{"),
    (r"\\frac\{(-?[\d.,]+)\}\{(-?[\d.]+)\}", r"\1/\2"),
    (r"\\times|\\cdot", "*"),
)
_POWERS: tuple[tuple[str, Any], ...] = (
    (r"(?<=\d) ?[x*\u00d7\u00b7\u22c5] ?10\^[{(]?([-+]?\d{1,3})(?!\d)[})]?", r"e\1"),
    (r"(?<=[^\W\d])\^\{?-?\d\}?", ""),  # the power of a unit, as in "12 m^2"
)
_MONEY_AND_SIGNS: tuple[tuple[str, Any], ...] = (
    (r"([$€£][\d.,]++)([kmb])n?\b", lambda found: found[1] + _SHORT_SCALES[found[2]]),
    (r"-(?:[a-z]{0,2}[$¢-¥฿\u20a0-\u20c0]|usd|eur|gbp) ?(?=[\d.])", "-"),
    (r"(?<=[=$]) ?- (?=\d)", " -"),
    (r"(?<![\d)%] )\b(?:minus|negative) (?=[$\d])\$?|(?:负|負|零下|マイナス)(?=\d)", " -"),
)


def plain_digits(text: str) -> str:
    """Write the digits, signs and separators of any script in ASCII."""
    if text.isascii():
        return text
    text = re.sub(r"[^\D0-9]", lambda found: str(int(found[0])), text.translate(_SIGNS))
    text = re.sub(r"(?<=\d)(?:[\uff0e\uff1a](?=\d)|\uff0c(?=\d{3}(?!\d)))", _narrow, text)
    # Where words have no spaces, a dash after one is a sign; but not in a range, as in 3月-5月.
    word = rf"[{UNSPACED}\p{{Hangul}}]"
    sign = unicode_pattern(rf"(\d({word}{{1,3}})-\d+(?=\2))|(?<={word})(?=-\W{{0,2}}\d)")
    return str(sign.sub(lambda found: found[1] or " ", text))


def read_numbers(text: str) -> list[Decimal | Notation]:
    """Return the numbers of a text in their order, with each date, time or formula as one item."""
    return [number for token in _TOKEN.finditer(_simplified(text)) for number in _values(token)]


def _narrow(found: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", found[0])


def _simplified(text: str) -> str:
    text = text.lower()
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁻⁺]+", lambda s: "^" + s[0].translate(_SUPERSCRIPTS), text)
        text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
        text = plain_digits(re.sub("[¼-¾⅐-⅞]", _narrow, text)).replace("\u2019", "'")
        text = re.sub(
            r"(?<![\d.])(?:\d{1,4}(?:\.\d{1,4})?[万萬亿億만억]+ ?)+\d{0,4}", _myriads, text
        )
    rewrites = _MARKDOWN * ("*" in text or "`" in text) + _LATEX * ("\\" in text or "{" in text)
    rewrites += _POWERS * ("^" in text or "*" in text) + _MONEY_AND_SIGNS
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    without_names = re.sub(r"(?<![\\a-z\d])([a-z]{1,3})\d(?![.,]?\d)", r"\1", text)  # as in CO2
    return without_names if re.search(r"\d", without_names) else text


def _myriads(found: re.Match[str]) -> str:
    """Chinese and Japanese count in ten thousands: 1万2000 is 12000."""
    parts = re.findall(r"([\d.]+)([^\d ]*)", found[0])
    total = sum(Decimal(n).scaleb(sum(map(_SCALES.__getitem__, units[:2]))) for n, units in parts)
    return f"{total:f}" + " " * found[0].endswith(" ")


def _values(token: re.Match[str]) -> Iterator[Decimal | Notation]:
    sign = token["minus"] or ""
    if token["named_date"] or token["date"]:
        yield _date(token[0])
    elif token["time"]:
        yield _time(token[0])
    elif token["formula"]:
        formula = re.sub(r"[{}() *\\]", "", token[0]).replace("sqrt", "√").replace("pi", "π")
        yield Notation(formula, is_amount=True)
    else:
        *earlier, digits = _ungrouped(token["digits"])
        for item in earlier:
            yield Decimal(sign + item)
            sign = ""
        yield _amount(token, sign, Decimal(digits + (token["exponent"] or "")))


def _ungrouped(digits: str) -> list[str]:
    """Return a number without its separators; or the items of a list such as 1,2,3."""
    digits = re.sub(r"[ '_]", "", digits)
    if _GROUPED.fullmatch(digits):
        return [digits.replace(",", "")]
    if _GROUPED_BY_POINTS.fullmatch(digits):
        return [digits.replace(".", "").replace(",", ".")]
    if digits.count(",") + digits.count(".") <= 1:
        return [digits.replace(",", ".")]
    return re.findall(r"\d+(?:\.\d+)?", digits)


def _amount(token: re.Match[str], sign: str, number: Decimal) -> Decimal | Notation:
    try:
        if token["over"]:
            number = _FLOAT.add(Decimal(token["whole"] or 0), number / Decimal(token["over"]))
        elif token["power"]:
            number **= Decimal(token["power"])
        if token["scale"]:
            number = number.scaleb(_SCALES[token["scale"]])
        if number != number.to_integral_value():
            number = _FLOAT.plus(number)
    except ArithmeticError:  # as for 1/0
        return Notation(token[0], is_amount=True)
    return number.copy_negate() if sign else number


def _date(text: str) -> Notation:
    """Return a date with its year first, if its month has a name; else as it is written."""
    parts = [digits.lstrip("0") or "0" for digits in re.findall(r"\d+", text)]
    if month := re.search(_MONTH, text):
        years, days = [n for n in parts if len(n) == 4], [n for n in parts if len(n) < 4]
        parts = [*years, str(_MONTHS.index(month[0][:3]) + 1), *days]
    return Notation("-".join(part.zfill(2) for part in parts))


def _time(text: str) -> Notation:
    """Return a time on the 24-hour clock, without its seconds if it has none."""
    hour, *rest = re.findall(r"\d+", text)
    if (half := re.search("([ap])\\.?m", text)) and len(hour) < 3:
        hour = str(int(hour) % 12 + 12 * (half[1] == "p"))
    rest = rest[:1] if rest[1:] == ["00"] else rest or ["00"]
    return Notation(":".join([hour.lstrip("0") or "0", *rest]))
