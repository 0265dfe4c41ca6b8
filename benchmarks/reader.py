"""The Reader beside the same recipe in PyTorch, in that recipe's fastest mode on this machine. Under 20 minutes."""

from __future__ import annotations

import json

import baseline
import reader_speed
from common import work_folder
from reader_accuracy import fast_to_accuracy


def main() -> None:
    ratios = reader_speed.ratios(baseline.timings())
    with work_folder() as work:
        ratios["fast_to_accuracy"] = fast_to_accuracy(work)
    if not ratios["fast_to_accuracy"]:  # Then fewer Euler steps are not known to be as accurate.
        ratios |= {"sample_1": 0.0, "sample_128": 0.0}
    print(json.dumps({name: round(ratio, 2) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
