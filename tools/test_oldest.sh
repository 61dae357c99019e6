#!/usr/bin/env bash
# Runs the tests on the oldest version of each package that pyproject.toml allows.
#
#   tools/test_oldest.sh [PYTEST_ARGUMENT...]
#
# PYTHON should be the oldest Python too. The environment is kept in OLDEST_FOLDER (build/oldest).
set -euo pipefail
cd "$(dirname "$0")/.."
PYTHON=${PYTHON:-python3}
folder=${OLDEST_FOLDER:-build/oldest}

"$PYTHON" -m venv "$folder"
"$PYTHON" - >"$folder/oldest.txt" <<'PYTHON'
import tomllib
with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
wanted = list(project["dependencies"])
for extra, requirements in project["optional-dependencies"].items():
    if extra not in ("cuda", "test"):  # .ci/cuda has the first
        wanted += [each for each in requirements if not each.startswith(project["name"])]
print("\n".join(wanted).replace(">=", "=="))
PYTHON
"$folder/bin/pip" install --quiet --disable-pip-version-check --requirement "$folder/oldest.txt" \
    mpich pytest pytest-xdist hypothesis
(($#)) || set -- -n auto --maxprocesses 4 --dist loadfile
PYTHONPATH=$PWD "$folder/bin/python" -m pytest "$@"
