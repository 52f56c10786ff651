"""Stops a run that never ends once its output is whole: until_written.py FILE BYTES COMMAND..."""

import subprocess
import sys
import time
from pathlib import Path

output, size, command = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
with subprocess.Popen(command) as run:
    while run.poll() is None and not (output.exists() and output.stat().st_size >= size):
        time.sleep(0.005)
    run.terminate()
sys.exit(run.returncode)
