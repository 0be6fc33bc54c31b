"""Draw every contender's speed relative to scikit-learn's, one line for each case."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from tables import NAMES, TIMES, Results, number, timed

# Shapes differ as well as colours, for colour-blind readers.
STYLES = {
    "fastnn": ("#d55e00", "o"),
    "NumPy": ("#777777", "s"),
    "PyTorch": ("#cc79a7", "^"),
    "torch.compile": ("#882255", "P"),
    "JAX": ("#0072b2", "D"),
    "Numba": ("#e69f00", "X"),
    "ONNX Runtime": ("#009e73", "v"),
    "OpenVINO": ("#56b4e9", "<"),
}


def draw(results: Results, cpu: str, path: Path) -> None:
    """Write the chart as a PNG file."""
    rows = [row for row in results["cases"].values() if "scikit-learn" in timed(row)]
    figure = Figure(figsize=(8.5, 1.5 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name in (name for name in NAMES if name in STYLES):
        speeds = {
            line: times["scikit-learn"] / times[name]
            for line, times in enumerate(map(timed, rows))
            if name in times
        }
        if not speeds:
            continue
        (colour, marker), ours = STYLES[name], name == "fastnn"
        style = {"color": colour, "marker": marker, "s": 70 if ours else 24, "zorder": 4 - ours}
        axes.scatter(list(speeds.values()), list(speeds), label=name, **style)
        for line, speed in speeds.items() if ours else ():
            text = number(speed) + TIMES
            place = {"xytext": (8, 0), "textcoords": "offset points", "va": "center"}
            times = timed(rows[line])
            rightmost = times["scikit-learn"] / min(times.values())
            axes.annotate(text, (rightmost, line), color=colour, weight="bold", **place)

    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.margins(x=0.1)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(f"{{x:g}}{TIMES}")
    axes.set_xlabel(f"Speed relative to scikit-learn (log scale). {cpu}, cores: {results['cores']}")
    axes.set_yticks(range(len(rows)), [row["label"] for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(color="#ebebeb")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(STYLES) // 2, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
