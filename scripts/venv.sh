# Sourced by the other scripts: goes to the project's root, and into $VENV, made if need be.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
VENV=${VENV:-.venv}
[[ $VENV = /* ]] || VENV=$PWD/$VENV
if [ ! -x "$VENV/bin/python" ]; then
  "${PYTHON:-python3}" -m venv "$VENV"
  "$VENV/bin/python" -m pip install --quiet --upgrade pip
fi
export PATH=$VENV/bin:$PATH
