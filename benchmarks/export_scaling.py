"""Time and peak memory of the export command at 500 and 5,000 pocket clips. About 12 minutes on two cores."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import work_folder

from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.simulate import simulate

# The child reports its own peak, which on Linux would otherwise start from its parent's.
_CHILD = """
import pathlib, re, sys
from dreamtraj_launch.main import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def measure(clips: Path) -> tuple[float, float]:
    """Seconds from start to exit, and peak resident megabytes."""
    out = tempfile.mkdtemp(prefix="records-", dir=clips.parent)
    start, command = time.perf_counter(), [sys.executable, "-c", _CHILD, "export", f"--clips={clips}", f"--out={out}"]
    said = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, int(said.split()[-1]) / 1024


def main() -> None:
    results = {}
    with work_folder() as work:
        for count in (500, 5000):
            results[count] = elapsed, peak = measure(simulate(work / f"scaling-{count}", count, 1, Stream.TUNING))
            print(f"{count} clips: {elapsed:.0f} s, {elapsed / count:.3f} s a clip, peak {peak:.0f} MB", flush=True)
    (small_s, small_mb), (large_s, large_mb) = results.values()
    print(json.dumps({"linear_time": round(10 * small_s / large_s, 2), "flat_memory": round(small_mb / large_mb, 2)}))


if __name__ == "__main__":
    main()
