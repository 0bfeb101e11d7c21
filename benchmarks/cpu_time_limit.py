"""The `phydeme` command with `--max-time` in CPU seconds, so that system load does not shorten a run."""

import time
from types import SimpleNamespace
from unittest.mock import patch

from phydeme import cli
from phydeme.jit import monitor
from phydeme.workflow import run_loop

if __name__ == "__main__":
    cpu_clock = SimpleNamespace(monotonic=time.process_time)
    # `run_loop` subtracts the compilation time that `monitor` measures, so both need the same clock.
    with patch.object(run_loop, "time", cpu_clock), patch.object(monitor, "time", cpu_clock):
        cli.main()
