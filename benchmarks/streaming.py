"""The time and peak memory of `crossval` on random records as wide as A14B's. About 6 minutes, and 4 GB of disk.

The Reader is tiny and trains for ten steps, so this is the cost of reading, the PCA and scoring.
"""

from __future__ import annotations

import json
import resource

from common import command_seconds, work_folder
from synthetic import PAPER_CLIPS, PAPER_HIDDEN, synthetic_records

TINY = {"reader.width": 8, "reader.depth": 1, "train.steps": 10, "sample.steps": 1, "machine.memory_gb": 0.01}


def main() -> None:
    figures = []
    with work_folder() as work:
        for count in (PAPER_CLIPS // 10, PAPER_CLIPS):
            records = synthetic_records(work / f"wide-{count}", count, PAPER_HIDDEN)
            flags = (f"--config.{key}={value}" for key, value in TINY.items())
            elapsed = command_seconds("crossval", f"--records={records}", f"--out={work / f'streamed-{count}'}", *flags)
            figures.append(peak := resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
            print(f"{count} clips: {elapsed:.0f} s, {peak:.0f} MB", flush=True)
    print(json.dumps({"memory": round(figures[0] / figures[1], 2)}))


if __name__ == "__main__":
    main()
