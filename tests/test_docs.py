"""Runs the examples of each page of the manual, in order, in one folder.

A block whose first line is a comment with a file's name is saved as that file; so is one with
`file=NAME` after its language. Other `python` and `sh` blocks are run, unless `skip` follows the
language. A `text` block right after one shows lines of its output; `…` stands for anything.
"""

import contextlib
import inspect
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tallymark
from serving import Server
from support import ROOT, write
from tallymark import disconnect
from tallymark.scorers.registry import BUILT_IN, COMBINING, lookup
from tallymark.scorers.resolving import resolve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ROW = r"(?m)^\| `(\w+)` \| `(\w+)\((.*?)\)` \|(?: ([^|]*) \| (\d))?"
BLOCK = re.compile(r"^```(\w+) ?(.*)\n((?s:.*?))^```\n(?:\n```text\n((?s:.*?))^```\n)?", re.M)


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def team(page, monkeypatch):
    """A team server, for the page that is about one."""
    if page.name != "team.md":
        yield
        return
    with Server("serve", "team.db") as server:
        monkeypatch.setenv("TALLYMARK_URL", server.url)
        monkeypatch.setenv("TALLYMARK_API_KEY", server.new_key("shop"))
        yield
    disconnect()


@pytest.mark.usefixtures("team")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, monkeypatch, tmp_path, provider):
    monkeypatch.setenv("OLLAMA_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-key-for-the-manual")
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.syspath_prepend(tmp_path)
    text, names = page.read_text("utf-8"), {}
    for language, flags, code, shown in BLOCK.findall(text):
        if file := re.match(r"file=(\S+)", flags) or re.match(r"# (\S+\.\w+)\n", code):
            write(file[1], code)
            continue
        if flags == "skip" or language not in ("python", "sh"):
            continue
        if language == "sh":
            status, output = shell(code)
            assert status == int(flags.removeprefix("exit=") or 0), output
        else:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(code, page.name, "exec"), names)
            output = printed.getvalue()
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert re.search(f"^{pattern}$", output, re.M), f"{line!r} is not in:\n{output}"
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_scorer_reference_agrees_with_the_registry(provider):
    text = (ROOT / "docs/scorer-reference.md").read_text("utf-8")
    rows = {row[0]: row[1:] for row in re.findall(ROW, text)}
    assert rows.keys() == {*BUILT_IN, *COMBINING}
    for name, (kind, settings, needs, calls) in rows.items():
        real = inspect.signature(lookup(name)).parameters.values()
        defaults = [
            p.name + ("" if p.default is p.empty else f"={p.default!r}".replace("'", '"'))
            for p in real
            if p.name not in ("name", "prompt_template")
        ]
        pattern = ".*".join(map(re.escape, re.sub(r"\*(, )?", "", settings).split("…")))
        assert (kind, bool(re.fullmatch(pattern, ", ".join(defaults)))) == (
            lookup(name).__name__,
            True,
        )
        if name in BUILT_IN:
            scorer = resolve(name)
            assert needs.replace("`", "").replace(" or ", "|") == "; ".join(scorer.requires)
            assert int(calls) == sum(not call.once for call in scorer.planned_calls())


def test_the_public_names_are_the_documented_ones():
    words = set(re.findall(r"\w+", "".join(page.read_text("utf-8") for page in PAGES)))
    assert set(tallymark.__all__) <= words


def test_the_demo_catches_its_regression():
    shutil.copytree(ROOT / "examples", "examples")
    status, output = shell("sh examples/support/demo.sh")
    assert (status, "REGRESSED case back-home" in output) == (0, True), output
