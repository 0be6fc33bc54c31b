#!/usr/bin/env bash
# Install fastnn outside the checkout, from a wheel and then from the last commit by its git URL,
# and run the first example of the README with each. Usage: try_package.sh PYTHON WHEEL
set -euo pipefail
python=$(realpath --no-symlinks "$1")
wheel=$(realpath "$2")
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' \
    "$checkout/README.md" > example.py
grep --quiet fastnn example.py || { echo "The README has no example of fastnn." >&2; exit 1; }

"$python" -m venv venv
for source in "$wheel" "git+file://$checkout"; do
    echo "Installing from $source"
    venv/bin/pip install --quiet --disable-pip-version-check "$source"
    venv/bin/python example.py
    # This is how MLflow and the like find the requirement that they record.
    venv/bin/python -c 'from importlib.metadata import packages_distributions
assert packages_distributions()["fastnn"] == ["fastnn-mlp"]'
    venv/bin/pip uninstall --quiet --yes fastnn-mlp
done
