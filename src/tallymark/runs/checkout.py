"""The git checkout that a run is started in."""

import subprocess

from tallymark.core.run import GitInfo

_STATUS = ("git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno")


def current_checkout() -> GitInfo | None:
    """Return the commit of the working directory, or `None` if git cannot tell."""
    try:
        status = subprocess.run(
            (*_STATUS, "--no-ahead-behind"),
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    lines = status.stdout.decode(errors="replace").splitlines()
    header = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    commit, branch = header.get("branch.oid", "(initial)"), header.get("branch.head")
    if commit == "(initial)":
        return None
    return GitInfo(commit, None if branch == "(detached)" else branch, len(lines) > len(header))
