"""Runs the scripts in `javascript/`, whose packages `make test-slow` installs."""

import json
import shutil
import subprocess

from support import ROOT, unavailable

FOLDER = ROOT / "tests/javascript"


def run_node(script, *arguments, stdin):
    if not shutil.which("node") or not (FOLDER / "node_modules").exists():
        unavailable("Node or LiteRT.js is missing: install Node, and run `make test-slow`")
    command = ["node", FOLDER / script, *arguments]
    result = subprocess.run(command, input=json.dumps(stdin), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-2000:]
    return json.loads(result.stdout.splitlines()[-1])
