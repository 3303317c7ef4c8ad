#!/usr/bin/env bash
# Install a wheel or a git URL into an empty environment, and caption a clip there without PyTorch.
set -euo pipefail
unset PYTHONPATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${PYTHON:-python3}" -m venv "$work/env"
"$work/env/bin/pip" install -q --disable-pip-version-check "$1"
cd "$work"
env/bin/python -c 'import importlib.util as u; assert not u.find_spec("torch"), "torch came too"'
clip=$(env/bin/python -c 'from edgecap.builtin import DEMO_CLIP; print(DEMO_CLIP)')
caption=$(env/bin/edgecap caption "$clip")
[[ $caption == *" "* ]]
echo "Installed in $(du -sm env | cut -f1) MB, without PyTorch: $caption"
