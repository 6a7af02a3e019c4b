"""The package as users get it, in an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from serving import Server
from support import ROOT, write

pytestmark = pytest.mark.skipif(
    not os.environ.get("TALLYMARK_TEST_PACKAGE"), reason="slow; `make test-package` runs these"
)


def run(*command, status=0):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_is_whole(source, provider):
    run(sys.executable, "-m", "venv", "env")
    python = str(Path("env", "Scripts" if os.name == "nt" else "bin", "python").absolute())
    command, install = str(Path(python).with_name("tallymark")), [python, "-m", "pip", "install"]
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", str(ROOT))
        url = next(Path().glob("*.whl")).resolve().as_uri()
    else:
        url = "git+" + ROOT.as_uri().replace("file://", "file://localhost")
    run(*install, f"tallymark @ {url}")

    shutil.copytree(ROOT / "examples/support", "desk")
    job = [
        command,
        "eval",
        "run",
        "--agent",
        "desk/agent.py:current",
        "--dataset",
        "desk/cases.csv",
    ]
    job += ["--scorers", "contains,toxicity,bleu,pii_leakage"]
    assert "Gate: FAILED" in run(*job, "--fail-under", "contains=1", "--html", "a.html", status=1)
    run(python, "-c", "from tallymark import *")
    assert '".[server]"' in run(command, "ui", status=2)
    assert '".[ray]"' in run(*job, "--backend", "ray", status=2)

    run(*install, f"tallymark[server] @ {url}", "pytest", "mypy")
    write("test_it.py", "def test(evaluate_one): evaluate_one(str.upper, input='a', expected='A')")
    assert "Gate: PASSED" in run(
        python, "-m", "pytest", "test_it.py", "--eval-fail-under=overall=1"
    )
    write("typed.py", "import tallymark\nreveal_type(tallymark.evaluate(None, []).error_rate)")
    assert 'float"' in run(python, "-m", "mypy", "--strict", "typed.py")
    with Server("ui", ".tallymark/local.db", program=[command]) as ui:
        assert "does not contain" in ui.get(ui.get("/").rows()[-1]).words
        assert all(ui.get(f"/static/{name}").body for name in ("style.css", "app.js", "theme.js"))
