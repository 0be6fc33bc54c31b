"""What the numbered examples share: timing, and showing or saving the picture."""

import io
import sys
import time
import warnings

import matplotlib.pyplot as plt
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits


def panels(rows, columns, height=3.4, **options):
    plt.rcParams.update({"font.size": 9, "axes.titlesize": 10, "legend.fontsize": 8})
    size = (11, height * rows)
    return plt.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]


def best_time(function, *arguments):
    """Return the least time, in seconds, of several calls."""
    times = []
    while len(times) < 3 or sum(times) < 0.015:  # short calls are the noisiest
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def run(main):
    """Run an example on one thread. Save its picture if given a path, and otherwise show it."""
    with threadpool_limits(1), warnings.catch_warnings():
        # The examples cut training short on purpose.
        warnings.simplefilter("ignore", ConvergenceWarning)
        main()
    if len(sys.argv) < 2:
        plt.show()
    elif sys.argv[1].endswith(".png"):
        # A palette makes the file a third of the size.
        plt.savefig(picture := io.BytesIO(), dpi=100)
        Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
            sys.argv[1], optimize=True
        )
    else:
        plt.savefig(sys.argv[1])
