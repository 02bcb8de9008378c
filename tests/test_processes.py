"""The processes that judge a large input's parts."""

import os
import subprocess
import sys

import psutil
import pytest
from live import eventually

import labvigil
from labvigil.results.processes import in_processes


def test_a_process_that_is_ended_stops_the_run_in_words():
    with pytest.raises(labvigil.InputError, match="lack of memory"):
        in_processes("Ending", os._exit, [1, 1])


def test_a_script_is_run_once_and_its_processes_end_when_it_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, time\n"
        "from labvigil.results.processes import in_processes\n"
        "print('started', flush=True)\n"
        "in_processes('Waiting', lambda seconds: print(os.getpid(), flush=True) or time.sleep(seconds), [60])\n"
    )
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, text=True) as script:
        assert script.stdout.readline() == "started\n"
        worker = psutil.Process(int(script.stdout.readline()))
        script.kill()
    eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
