"""Set up .venv if need be, then run the demo or the tests: `python3 develop.py demo|test [arguments]`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
JOBS = {"demo": (".", ["labvigil", "demo"]), "test": (".[dev]", ["pytest", "--numprocesses=2"])}

if __name__ == "__main__":
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit("Labvigil needs Python 3.15 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    target, module = JOBS[sys.argv[1]]
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing into {ENVIRONMENT}", flush=True)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", target]
    sys.exit(subprocess.call(install, cwd=ROOT) or subprocess.call([PYTHON, "-m", *module, *sys.argv[2:]], cwd=ROOT))
