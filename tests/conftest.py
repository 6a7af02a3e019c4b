import os
import re
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from provider import KEY, Provider
from support import ROOT, unavailable
from tallymark import set_rate_overrides

SETTINGS = (
    r"^(TALLYMARK_(?!TEST_)|OPENAI_(?!AGENTS)|AZURE_|ANTHROPIC_|AWS_|GITHUB_STEP_SUMMARY)"
    r"|^RAY_ADDRESS$|_(API_KEY|BASE_URL)$"
)

os.environ |= {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": uuid.uuid4().hex,  # else Ray saves one in the home folder
}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test works in an empty folder, with none of the user's settings."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if re.search(SETTINGS, name, re.IGNORECASE):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield
    if switch := sys.modules.get("tallymark.tracing.switch"):
        switch.flush()
        switch.disable_tracing()
        switch.state.is_disabled, switch.state.content = False, True


@pytest.fixture
def provider(monkeypatch):
    """A model server on loopback, which is also the default judge."""
    with Provider() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield server
    set_rate_overrides(None)


@pytest.fixture
def postgres():
    """The URL of an empty database."""
    server = os.environ.get("TALLYMARK_TEST_POSTGRES")
    if not server:
        unavailable("needs a PostgreSQL server's URL in TALLYMARK_TEST_POSTGRES")
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{server.rpartition('/')[0]}/{name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return str(tmp_path / "runs" / "store.db")


@pytest.fixture(scope="session")
def embedding_model():
    """The default embedding model, which is downloaded only where everything is required."""
    from huggingface_hub import try_to_load_from_cache

    name = "Xenova/all-MiniLM-L6-v2"
    if not os.environ.get("TALLYMARK_TEST_REQUIRE_ALL"):
        if not isinstance(try_to_load_from_cache(name, "onnx/model.onnx"), str):
            pytest.skip(f"needs a download of {name}; set TALLYMARK_TEST_REQUIRE_ALL to allow it")
    return name


@pytest.fixture
def public_data():
    """The folder of public datasets with known answers."""
    folder = Path(os.environ.get("TALLYMARK_TEST_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        unavailable("needs the public datasets, in the folder that TALLYMARK_TEST_DATA names")
    return folder
