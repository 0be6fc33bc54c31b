"""Compare fastnn's speed in this Python with that in another, such as Windows's under Wine.

Usage: systems.py COMMAND..., where the command starts the other Python. `make bench-windows`
runs it. The two take turns, and each figure is the fastest of all its fits.
"""

import json
import os
import subprocess
import sys
import timeit
import warnings

from cases import DEFAULT, IMAGE
from contenders.estimators import Estimators
from data import load
from threadpoolctl import threadpool_limits

import fastnn

TURNS, FITS, THREADS = 3, 3, (1, 2)


def measure():
    """Return the microseconds of a step, for each case and number of threads."""
    warnings.simplefilter("ignore")  # the fits stop before they converge
    times = {}
    for case in DEFAULT, IMAGE:
        data = load(case)
        for threads in THREADS:
            fit = Estimators(fastnn, fastnn).train(case, *data, threads)
            with threadpool_limits(threads):
                seconds = min(timeit.repeat(fit, number=1, repeat=FITS))
            times[f"{case.name} on {threads}"] = 1e6 * seconds / case.steps
    return times


def measure_in(python):
    command = [*python, os.path.relpath(__file__), "--measure"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def compare(other):
    turns = [(measure_in([sys.executable]), measure_in(other)) for _ in range(TURNS)]
    print("| Case and threads | Here, µs a step | There | Ratio |\n|---|--:|--:|--:|")
    for name in turns[0][0]:
        here, there = (min(times[name] for times in side) for side in zip(*turns, strict=True))
        print(f"| {name} | {here:.1f} | {there:.1f} | {there / here:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure()))
    else:
        compare(sys.argv[1:] or sys.exit(__doc__))
