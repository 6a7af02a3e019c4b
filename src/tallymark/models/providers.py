"""The providers, and where a client's settings say to reach one."""

import os
import re
from collections.abc import Callable
from typing import Literal
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct

from tallymark.core.errors import UsageError, suggest
from tallymark.core.secrets import scrub
from tallymark.core.settings import is_web_address

ANTHROPIC_VERSION = "2026-10-21"


THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Provider(Struct, frozen=True):
    """What differs from one provider to the next."""

    url: str
    key_variables: tuple[str, ...]
    prices: str | None = None
    """Its id in the table of prices; `None` if it runs on the user's own hardware."""
    length: str = "max_tokens"
    structure: Literal["json_schema", "json_object"] = "json_schema"


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1", ("OPENAI_API_KEY",), "openai", "max_completion_tokens"
    ),
    "azure": Provider(
        "", ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"), "azure", "max_completion_tokens"
    ),
    "anthropic": Provider(
        "https://api.anthropic.com", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "anthropic"
    ),
    "ollama": Provider("http://localhost:11434/v1", ("OLLAMA_API_KEY",)),
    "lmstudio": Provider("http://localhost:1234/v1", ("LMSTUDIO_API_KEY",)),
    "vllm": Provider("http://localhost:8000/v1", ("VLLM_API_KEY",)),
    "llama.cpp": Provider("http://localhost:8080/v1", ("LLAMA_API_KEY",)),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        prices="google",
    ),
    "groq": Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",), prices="groq"),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), prices="openrouter"
    ),
    "mistral": Provider("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), prices="mistral"),
    "together": Provider("https://api.together.xyz/v1", ("TOGETHER_API_KEY",), prices="together"),
    "deepseek": Provider(
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        prices="deepseek",
        structure="json_object",
    ),
    "bedrock": Provider(
        "https://bedrock-runtime.{region}.amazonaws.com/openai/v1",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        prices="aws",
        length="max_completion_tokens",
    ),
}


class Address(Struct, frozen=True):
    """Where requests go, and the headers that let them in."""

    base: str
    query: str
    headers: dict[str, str]
    key_source: str
    """Where the key came from, for a message about it."""
    deployment: str | None = None
    """Azure's deployment, if `base` ends in one."""

    def url(self, path: str) -> str:
        """Return the URL of one operation."""
        if path == "responses" and self.deployment:
            # It is under no deployment, and older versions of Azure's API lack it.
            query = "&".join(p for p in self.query[1:].split("&") if "api-version=" not in p)
            root = self.base.rpartition("/deployments/")[0]
            return f"{root}/v1/responses{query and f'?{query}'}"
        return f"{self.base}/{path}{self.query}"

    def __repr__(self) -> str:
        return f"<Address {scrub(self.base)}>"


def find_provider(name: str) -> Provider:
    """Return the provider of this name."""
    if name not in PROVIDERS:
        raise UsageError(
            f"There is no provider {name!r}.{suggest(name, PROVIDERS)} Write a model as "
            f"provider:model, with one of: {', '.join(PROVIDERS)}."
        )
    return PROVIDERS[name]


def url_variable(name: str) -> str:
    """Return the environment variable that moves a provider to another URL."""
    return (
        "AZURE_OPENAI_ENDPOINT" if name == "azure" else f"{name.upper().replace('.', '_')}_BASE_URL"
    )


def address(
    name: str, model: str, base_url: str | None, api_key: str | Callable[..., object] | None
) -> Address:
    """Work out an address from the arguments, else from the environment."""
    chosen = base_url or os.environ.get(url_variable(name))
    url = chosen or _default_url(name)
    if not is_web_address(url.strip()):
        raise UsageError(f"The URL of {name} must be like https://host/v1, not {scrub(url)!r}.")
    base, _, query = url.strip().partition("?")
    base = base.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
    if callable(api_key):  # each request gets its own header
        key, source = "", "the token that the api_key function gives"
    else:
        key, source = _key(name, model, base, bool(chosen), api_key)

    headers, deployment = {"Authorization": f"Bearer {key}"} if key else {}, None
    if name == "anthropic":
        base = base.removesuffix("/v1") + "/v1"
        headers["anthropic-version"] = ANTHROPIC_VERSION
    elif name == "azure":
        if key and source != "AZURE_OPENAI_AD_TOKEN":
            headers = {"api-key": key}
        version = os.environ.get("OPENAI_API_VERSION")
        if "/openai" not in urlsplit(base).path:
            base += f"/openai/deployments/{quote(model, safe='')}" if version else "/openai/v1"
        if version and not query and "/deployments/" in base:
            query = f"api-version={quote(version)}"
        if named_in_url := re.search(r"/deployments/([^/]+)$", base):
            deployment = unquote(named_in_url[1])
    elif name == "openai":
        named = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
        headers |= {header: os.environ[v] for header, v in named.items() if os.environ.get(v)}
    elif PROVIDERS[name].prices is None and not urlsplit(base).path:
        base += "/v1"
    return Address(base, query and f"?{query}", headers, source, deployment)


def _key(name: str, model: str, base: str, is_moved: bool, api_key: str | None) -> tuple[str, str]:
    """Return the key, and where it came from."""
    provider = PROVIDERS[name]
    if not isinstance(api_key, str | None):
        kind = type(api_key).__name__
        raise UsageError(f"api_key is text, or a function that returns a token, not this {kind}.")
    source = next((v for v in provider.key_variables if os.environ.get(v, "").strip()), None)
    if source and api_key is None and name == "openai" and _is_elsewhere(base):
        raise UsageError(
            f"{source} is not sent to {urlsplit(base).hostname} unasked. Pass that server's key as "
            'api_key=, or api_key="" if it has none.'
        )
    key = (os.environ.get(source or "", "") if api_key is None else api_key).strip()
    source = "api_key" if api_key else source or provider.key_variables[-1]
    if not key and provider.prices and (base == provider.url or not is_moved or name == "azure"):
        variables = " or ".join(provider.key_variables)
        raise UsageError(f"{name}:{model} needs a key. Set {variables}, or pass api_key=.")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"The key in {source} has a character that no key has. Copy it again.")
    return key, source


def _is_elsewhere(url: str) -> bool:
    """Many companies speak OpenAI's protocol, and the environment's key is for only one."""
    usual = (PROVIDERS["openai"].url, os.environ.get(url_variable("openai"), ""))
    hosts = {*THIS_MACHINE, *(urlsplit(one).hostname for one in usual)}
    host = urlsplit(url).hostname or ""
    return host not in hosts and not host.endswith(".api.openai.com")


def _default_url(name: str) -> str:
    url = PROVIDERS[name].url
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not url or ("{region}" in url and not region):
        variable = "AWS_REGION" if url else url_variable(name)
        raise UsageError(f"{name} needs to know its endpoint. Set {variable}, or pass base_url=.")
    return url.format(region=region)
