"""The one set of rules for what a secret is, and the two ways in which secrets are hidden.

`scrub` is for errors, settings and spans, where it does no harm to hide a little too much.
`hide_secrets` is for cases and answers, which must stay as they are but for real keys.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from time import monotonic
from typing import Any

from tallymark.core.fields import field_name
from tallymark.core.values import encode, map_texts

HIDDEN = "***"
UNNAMED = "secret"
"""What stands for a hidden secret that no environment variable holds."""
MARK = r"\*\*\*(secret\d*|[A-Z][A-Z\d_]*_[A-Z\d_]+|PGPASSWORD)\*\*\*"
"""What `hide_secrets` leaves in a secret's place."""

KEY_SHAPES = (
    r"(?:(?<![\w-])|(?<=\\[nrt]))"  # also after an escape, in JSON text
    r"(?:sk-[\w-]{20,400}|[sr]k_(?:live|test)_\w{16,200}|gh[pousr]_\w{36,255}"
    r"|github_pat_\w{22,255}|glpat-[\w-]{20,60}|(?:AKIA[A-Z\d]{16}|ASIA[A-Z2-7]{16})\b|AIza[\w-]{35}"
    r"|xox[abeprs]-[\w-]{10,200}|(?:hf|gsk|npm)_[A-Za-z\d]{30,100}|SG\.[\w-]{22}\.[\w-]{43}"
    r"|tm_[\da-f]{8}_[\da-f]{40}|eyJ[\w-]{10,500}+\.eyJ[\w-]{10,8000}+\.[\w-]{10,700})"
)
"""The keys of well-known services, and JWTs."""
_SIGN_OF_A_KEY = rb"sk-|k_live_|k_test_|gsk_|gh[pousr]_|pat[_-]|IA|AIza|xox|hf_|npm_|SG\.|tm_|eyJ"
_URL = r"[\w+.-]+://(?:([^\s:/@]*)(?::([^\s/]+))?@)?[^/]*(.*)"
_SLUG = r"(?:[a-z]{2,}|v?\d+)(?:[-_/.](?:[a-z]{2,}|v?\d{1,8}))+"
_PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----\s*([\w+/=\s\\]{40,8000}+)"

# The last word of a name says whether its value is a secret.
_CERTAIN = (
    *("password", "passwd", "passphrase", "secret", "authorization", "authentication", "cookie"),
    *("apikey", "accesskey", "secretkey", "privatekey", "accesstoken"),
)
_KINDS_OF_KEY = frozenset({"api", "access", "secret", "private", "subscription", "account"})
_KINDS_OF_TOKEN_THAT_ARE_NONE = frozenset({"page", "next", "continuation", "eos", "bos", "pad"})
_LIKELY = ("key", "token", "pass", "pwd", "credential", "credentials", "sig", "signature")
_LIKELY_IN_VARIABLES = (*_LIKELY, "keys", "pat")
_IN_EVERY_NAME = ("key", "token", "pass", "pwd", "secret", "auth", "cookie", "cred", "sig")
_URLS = ("url", "uri", "dsn", "proxy", "db", "webhook", "string")
# After one of these, a variable only says something about a secret, as in SSH_KEY_PATH.
_ABOUT = frozenset(
    {"path", "file", "dir", "url", "uri", "endpoint", "name", "header", "type", "limit", "id"}
    | {"prefix", "sock", "ttl", "env", "enabled", "version", "length", "count", "command"}
)
_PLACEHOLDERS = frozenset(
    {"password", "postgres", "changeme", "secret", "admin", "root", "test", "true", "false"}
    | {"none", "null", "empty", "dummy", "unused", "ollama", "lm-studio", "not-needed", "example"}
)

_NAMED_VALUE = (
    rf"(?i)(?:{'|'.join((*_CERTAIN, *_LIKELY))})\\{{0,7}}[\"']? ?(?P<link>[:=]) ?"
    r"(?=b?(?P<quote>\\{0,7}[\"'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|.)){1,4000}+)"
    r"|(?P<bare>(?P<scheme>bearer |basic )?[^\s&,;'\"(){}\[\]\\]{1,4000}+))"
)
_OTHER_SECRETS = (
    r"(?<=://)([^\s:/@]{0,200}:)[^\s/]{1,500}(?=@)"
    r"|(?:\b|(?<=\\[nrt]))(?:(Bearer )[\w.~+/=-]{16,}|(sk-)[\w-]{16,})"
    r"""|(--password(?:["'], ["']| (?!-)))[^\s"']+"""
)
_LONG_WORD = b"x" * 20  # every key has one
_AS_WORDS = bytes(
    ord("x") if chr(code).isalnum() or code in b"_-" else ord(" ") for code in range(128)
).ljust(256)
_SHORTEST, _SHORTEST_IN_ERRORS = 8, 4

_MOST_TOKENS = 256

_given: set[str] = set()
_tokens: dict[str, float] = {}
"""When each was last used. Only the network's loop changes this."""


def remember_secret(key: str) -> None:
    """Have a key that was passed as an argument hidden, as those of the environment are."""
    if len(key) >= _SHORTEST and key.lower() not in _PLACEHOLDERS:
        _given.add(key)


def remember_token(token: str) -> None:
    """Have a short-lived token hidden, until many others have been used after it."""
    if len(token) >= _SHORTEST and token.lower() not in _PLACEHOLDERS:
        _tokens[token] = monotonic()
        if len(_tokens) > _MOST_TOKENS:
            del _tokens[min(_tokens, key=_tokens.__getitem__)]


def is_secret_name(name: str) -> bool:
    """Tell whether the name of a setting or a header says that its value is a credential."""
    return _certainty(name) == "certain" or name.lower() == "token"


def is_secret(name: str, value: Any) -> bool:
    """Tell whether a named value in users' data is a credential. `token="ETH"` is not."""
    certainty = _certainty(name)
    if certainty == "likely" and isinstance(value, str):
        return name.isupper() or (not name.lower().endswith("key") and _looks_random(value))
    return certainty == "certain" and value not in (None, "", True, False)


def known_secrets() -> dict[str, str]:
    """Return the secrets that this process holds, longest first, each with its variable's name."""
    found = dict.fromkeys([*_given.copy(), *_tokens.copy()], UNNAMED)
    for name in filter(_may_hold_secret, os.environ):
        found |= _secrets_of_variable(name, os.environ.get(name, "").strip())
    return dict(sorted(found.items(), key=lambda pair: -len(pair[0])))


def scrub(text: str) -> str:
    """Hide the known secrets, and whatever its name or its form says is one."""
    return scrubber()(text)


def scrubber() -> Callable[[str], str]:
    """Return `scrub` for many texts, with the secrets that are known now."""
    secrets = known_secrets()

    def hide(text: str) -> str:
        for secret in (secret for secret in secrets if secret in text):
            whole = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
            text = re.sub(whole if len(secret) < _SHORTEST else re.escape(secret), HIDDEN, text)
        if "://" in text or "Bearer " in text or "sk-" in text or "--password" in text:
            text = re.sub(_OTHER_SECRETS, lambda found: found[found.lastindex or 0] + HIDDEN, text)
        for key in _keys_by_shape(text):
            text = text.replace(key, HIDDEN)
        return _without_named_values(text) if ":" in text or "=" in text else text

    return hide


def secrets_in(value: Any) -> dict[str, str]:
    """Return the real keys and passwords that are anywhere in some JSON data, with their names."""
    data = value if isinstance(value, bytes) else encode(value)
    known = {s: name for s, name in known_secrets().items() if len(s) >= _SHORTEST}
    lowered = data.lower() if known else b""
    found = {s: name for s, name in known.items() if encode(s)[1:-1].lower() in lowered}
    if _LONG_WORD in data.translate(_AS_WORDS):
        shaped = _keys_by_shape(data.decode())
        keys = (key.replace("\\n", "\n").replace("\\r", "\r") for key in shaped)
        found |= {key: UNNAMED for key in keys if not any(key in one for one in found)}
    # Two different keys must not look the same to a judge.
    others = [secret for secret, name in found.items() if name == UNNAMED][1:]
    return found | {secret: f"{UNNAMED}{number}" for number, secret in enumerate(others, 2)}


def hide_secrets(value: Any, secrets: dict[str, str] | None = None) -> Any:
    """Return JSON data with `***NAME***` in place of each real key or password in it."""
    found = secrets_in(value) if secrets is None else secrets

    def hide(text: str) -> str:
        for secret, name in found.items():
            text = text.replace(secret, f"{HIDDEN}{name}{HIDDEN}")
            if secret.lower() in text.lower():
                text = re.sub(f"(?i){re.escape(secret)}", f"{HIDDEN}{UNNAMED}{HIDDEN}", text)
        return text

    return map_texts(value, hide) if found else value


def is_random(key: str) -> bool:
    """Tell a key from a placeholder such as sk-xxxx or YOUR_API_KEY_GOES_HERE."""
    is_varied = len(set(key)) >= min(12, len(key) // 2 + 2)
    return (
        is_varied and bool(re.search(r"\d|[a-z][A-Z]|^AKIA", key)) and not re.fullmatch(_SLUG, key)
    )


def _keys_by_shape(text: str) -> Iterator[str]:
    words = _long_words(text)
    if words and (re.search(_SIGN_OF_A_KEY, words) or "PRIVATE KEY" in text):
        yield from filter(is_random, re.findall(KEY_SHAPES, text, re.ASCII))
        if "PRIVATE KEY" in text:
            yield from (body.rstrip("\\") for body in re.findall(_PRIVATE_KEY, text, re.ASCII))


def _long_words(text: str) -> bytes:
    """Return the words that could be part of a key, each with what is just before it."""
    data, found, end = text.encode(errors="replace"), [], 0
    shape = data.translate(_AS_WORDS) + b" "
    while (start := shape.find(_LONG_WORD, end)) >= 0:
        end = shape.index(b" ", start)
        found.append(data[max(0, start - 20) : end])
    return b" ".join(found)


@lru_cache(maxsize=4096)
def _certainty(name: str) -> str | None:
    *_, kind, last = ["", *field_name(name).replace(".", "_").split("_")]
    if last.endswith(_CERTAIN) or (last == "key" and kind in _KINDS_OF_KEY):
        return "certain"
    if last == "token" and kind:
        return None if kind in _KINDS_OF_TOKEN_THAT_ARE_NONE else "certain"
    return "likely" if last in _LIKELY and (kind or last not in ("pass", "pwd")) else None


def _looks_random(value: str) -> bool:
    has_digit = any(map(str.isdigit, value)) and not value.isdigit()
    is_one_word = len(value) >= _SHORTEST and " " not in value and not re.fullmatch(_SLUG, value)
    return is_one_word and (has_digit or len(value) >= 16)


@lru_cache(maxsize=4096)
def _may_hold_secret(variable: str) -> bool:
    words = variable.lower().split("_")
    if words[-1] in _URLS:
        return True
    is_named = any(
        word.endswith((*_CERTAIN, "key")) or word in _LIKELY_IN_VARIABLES for word in words
    )
    return is_named and words[-1] not in _ABOUT and variable != "PWD"


@lru_cache(maxsize=1024)
def _secrets_of_variable(name: str, value: str) -> dict[str, str]:
    if "://" in value and "@" not in value and "webhook" not in name.lower():
        if not name.upper().endswith("_STRING"):
            return {}
    if name.upper().endswith("_KEYS") or (";" in value and name.upper().endswith("_STRING")):
        pairs = (piece.strip().partition("=") for piece in re.split("[,;]", value))
        named = ((key, rest) if rest.strip("=") else ("key", key) for key, _, rest in pairs)
        return {text: UNNAMED for key, text in named if _certainty(key) and _looks_random(text)}
    if url := "://" in value and re.match(_URL, value):
        from urllib.parse import unquote

        user = url[1] if len(url[1] or "") >= len(_LONG_WORD) else ""  # a key, as in Sentry's
        path = url[3][1:] if "webhook" in name.lower() and len(url[3]) > len(_LONG_WORD) else ""
        value, name = unquote(url[2] or user or path), UNNAMED
    elif not (name.upper().endswith(("_PASS", "_PWD")) or _certainty(name) == "certain"):
        is_about_one = name.lower().endswith(_URLS)
        value = value if _looks_random(value) and not is_about_one else ""
    if len(value) < _SHORTEST_IN_ERRORS or value.lower() in _PLACEHOLDERS:
        return {}
    can_be_a_mark = (
        name.isupper() and name.isidentifier() and ("_" in name[1:] or name == "PGPASSWORD")
    )
    return dict.fromkeys(_escaped(value), UNNAMED) | {value: name if can_be_a_mark else UNNAMED}


def _escaped(secret: str) -> list[str]:
    """Return a secret as a URL, Python and JSON would spell it."""
    if secret.isascii() and secret.replace("-", "").replace("_", "").isalnum():
        return []
    import json
    from urllib.parse import quote

    return [quote(secret, safe="", errors="replace"), repr(secret)[1:-1], json.dumps(secret)[1:-1]]


@cache
def _name_searches() -> list[tuple[str, Callable[[str], Any]]]:
    """A pattern that starts with one word is found many times faster than one with a choice."""
    searches = []
    for word in _IN_EVERY_NAME:
        endings = {name.partition(word)[2] for name in (*_CERTAIN, *_LIKELY) if word in name}
        pattern = rf"{word}(?:{'|'.join(endings)})\\{{0,7}}[\"']? ?[:=]"
        searches.append((word, re.compile(pattern).search))
    return searches  # type: ignore[return-value]


def _without_named_values(text: str) -> str:
    """Hide the value in `api_key='…'`, in `"password": "…"`, in `?key=…` and the like."""
    lowered = text.lower()
    for word, before_a_value in _name_searches():
        if word in lowered and before_a_value(lowered):
            break
    else:
        return text
    pieces, done = [], 0
    for found in re.finditer(_NAMED_VALUE, text):
        start, end = found.span("quoted" if found["quote"] else "bare")
        lead = text[max(0, found.start() - 60) : found.start("link")].rstrip("\\\"' ")
        name = re.split(r"\\[nrt]|[^\w.-]", lead)[-1]
        in_url = lead.removesuffix(name).endswith(("?", "&"))
        # A colon is also prose, as in "wrong password: try again".
        is_value = found["quote"] or found["link"] == "=" or found["scheme"] or name.isupper()
        value = text[start:end]
        if start >= done and (
            in_url or ((is_value or _looks_random(value)) and is_secret(name, value))
        ):
            is_hidden = value.endswith(HIDDEN)
            pieces += [text[done:start], value if is_hidden else (found["scheme"] or "") + HIDDEN]
            done = end
    return "".join(pieces) + text[done:]
