"""Print the table of a run of test_time_to_accuracy.py, and draw its errors against time.

Usage: python benchmarks/accuracy/summary.py RESULTS.json PICTURE.png
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter
from scipy.stats import gmean


def print_table(tasks: dict[str, dict[str, dict]]) -> None:
    libraries, speed_ups = list(next(iter(tasks.values()))), []
    print(f"| task | target | {' | '.join(libraries)} | speed-up over the fastest peer |")
    print("|---" + "|--:" * (len(libraries) + 2) + "|")
    for task, runs in tasks.items():
        seconds = {name: run["seconds"] or np.inf for name, run in runs.items()}
        cells = [
            f"{seconds[name]:.3g} s, {run['setting']}" if run["seconds"] else "not reached"
            for name, run in runs.items()
        ]
        ours = seconds.pop("fastnn")
        speed_ups.append(min(seconds.values()) / ours)
        print(
            f"| {task} | {runs['fastnn']['target']} | {' | '.join(cells)} | {speed_ups[-1]:.1f} |"
        )
    print(f"| geometric mean {'| ' * (len(libraries) + 1)}| {gmean(speed_ups):.1f} |")
    compilation = [runs["JAX"]["compilation"] for runs in tasks.values() if "JAX" in runs]
    if compilation:
        print(f"\nJAX also compiles for {min(compilation):.2f} to {max(compilation):.2f} s.")


def draw(tasks: dict[str, dict[str, dict]], path: str) -> None:
    figure, axes = plt.subplots(2, len(tasks) // 2 + 1, figsize=(13, 6), layout="constrained")
    for ax, (task, runs) in zip(axes.flat, tasks.items(), strict=False):
        for name, run in runs.items():
            seconds, errors = np.transpose(run["curve"])
            ax.loglog(seconds, np.fmin.accumulate(errors), ".-", markevery=[-1], label=name)
        ax.axhline(runs["fastnn"]["target"], color="grey", linestyle=":", label="target")
        ax.set(title=task, xlabel="seconds")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    for ax in axes[:, 0]:
        ax.set_ylabel("best validation error so far")
    for ax in axes.flat[len(tasks) :]:
        ax.set_axis_off()
    axes.flat[-1].legend(*axes.flat[0].get_legend_handles_labels(), loc="center")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    results = defaultdict(dict)
    for entry in json.loads(Path(sys.argv[1]).read_text("utf-8"))["benchmarks"]:
        results[entry["group"]][entry["extra_info"]["library"]] = entry["extra_info"]
    print_table(results)
    draw(results, sys.argv[2])
