"""Each stated limit is refused in a process that has little memory and little time."""

import gzip
import sys
import zipfile
import zlib

import pytest

from provider import Raw
from support import python

MB = 2**20

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")


def refusal(code):
    done = python(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (700 * 2**20, 700 * 2**20))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        from tallymark import *
        MB, deep = 2**20, []
        for _ in range(100_000):
            deep = [deep]
        def error_of(output):
            return evaluate(lambda _: output, [{{"input": 1, "expected": 1}}]).cases[0].error
        try:
            print({code})
        except EvalError as error:
            print(error)
    """)
    assert done.returncode == 0, done.stderr
    return done.stdout


def huge(name, start):
    """Make a file of 2 GB that takes no room on the disk."""
    with open(name, "wb") as file:
        file.write(start)
        file.truncate(2048 * MB)


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("a.jsonl", b'{"input": "', "67108864 characters"),
        ("a.csv", b"input\na", "67108864 characters"),
        ("a.json", b'[{"input": "', "512 MB"),
    ],
)
def test_a_file_with_an_endless_row(name, start, limit):
    huge(name, start)
    assert f"limit of {limit}" in refusal(f"Dataset.load({name!r}, encoding='utf-8')")


def test_files_that_unpack_to_too_much():
    archive = zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("xl/sharedStrings.xml", "w") as part:
        part.writelines([b" " * MB] * 513)
    with open("a.json.gz", "wb") as file:
        file.write(gzip.compress(b" " * MB) * 2048)
    assert "limit of 512 MB" in refusal("Dataset.load('a.xlsx')")
    assert "limit of 256 MB" in refusal("import_traces('a.json.gz')")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Dataset([{'input': 'x' * 65 * MB}])", "item 1: over the limit of 64 MB"),
        ("Dataset([{'input': deep}])", "nested more than 100 levels"),
        ("error_of('x' * 33 * MB)", "over the limit of 32 MB"),
        ("error_of(AgentResult('x', context=['x' * 33 * MB]))", "over the limit of 32 MB"),
        ("error_of(deep)", "nested more than 100 levels"),
    ],
)
def test_a_case_or_an_answer_that_is_too_large(code, message):
    assert message in refusal(code)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_file_that_nests_too_deeply(name):
    with open(name, "w") as file:
        file.write('{"input": ' + "[" * 10**6)
    assert "100 levels" in refusal(f"Dataset.load({name!r})")
    assert "Nothing of it was stored" in refusal(f"import_traces({name!r})")


@pytest.mark.parametrize(("byte", "megabytes"), [(b" ", 800), (b"[", 1)], ids=["large", "deep"])
def test_a_models_reply_that_unpacks_to_too_much(provider, byte, megabytes):
    packer = zlib.compressobj(1)
    body = b"".join(packer.compress(byte * MB) for _ in range(megabytes)) + packer.flush()
    provider.says(Raw(200, body, {"Content-Encoding": "deflate"}))
    assert refusal("LLMClient('openai:a', max_retries=0).complete('Hi')").startswith("openai:a ")


@pytest.mark.parametrize(
    "text",
    [
        r"'a' + '\u0301\u0323' * 250_000",
        "'DE44 5001 0517 5407 3249 32 GB12 ' * 30_000",
        "'1,' * 100_000 + '1 ' * 100_000 + '9' * 100_000",
    ],
    ids=["accents", "ibans", "digits"],
)
def test_no_text_makes_a_scorer_crawl(text):
    scorers = ["exact_match", "contains", "numeric_match", "pii_leakage", "prompt_injection"]
    run = f"evaluate(lambda _: {text}, [{{'input': 1, 'expected': 'é 7'}}], {scorers})"
    assert refusal(f"{run}.error_rate") == "0.0\n"
