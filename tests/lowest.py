"""Prints a pin on the lowest version of each dependency that users get."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text("utf-8"))
extras = project["project"]["optional-dependencies"]
needed = project["project"]["dependencies"] + [
    one for name in extras.keys() - {"deepeval", "peers", "lint", "test"} for one in extras[name]
]
for name, version in re.findall(r"(?m)^([\w-]+)(?:\[\w+\])?>=([\d.]+)", "\n".join(needed)):
    print(f"{name}=={version}")
