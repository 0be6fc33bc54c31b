"""Turn results into Markdown that is also readable in a terminal."""

from math import floor, log10
from typing import Any

from contenders import CONTENDERS

Results = dict[str, Any]  # as gathered by `Arena`
Row = dict[str, Any]  # one case of them

NAMES = tuple(CONTENDERS)
TIMES = "\N{MULTIPLICATION SIGN}"
BLANK = "-"


def timed(row: Row) -> dict[str, float]:
    """Return the seconds of the contenders that ran and passed their checks."""
    return {name: value for name, value in row["times"].items() if isinstance(value, float)}


def fastest_peer(row: Row) -> str | None:
    """Return the fastest contender other than fastnn."""
    times = timed(row)
    return min(times.keys() - {"fastnn"}, key=times.__getitem__, default=None)


def number(value: float) -> str:
    """Format a positive number with two significant digits, since no more would repeat."""
    places = 1 - floor(log10(float(f"{value:.2g}")))
    return f"{round(value, places):,.{max(0, places)}f}"


def render(results: Results, *, for_manual: bool = False) -> str:
    """Return the tables and the list of lost cases. The manual gets few of the neighbours."""
    rows = results["cases"].values()
    neighbours = [row for row in rows if row["beside"] and (row["published"] or not for_manual)]
    contested = [row for row in rows if row["contested"]]
    sections = {
        "Times in microseconds": _table([_times(row) for row in contested], text_columns=3),
        "How many times faster fastnn is": _table([_ratios(results, row) for row in contested]),
        "What options cost": _table([_neighbour(results, r) for r in neighbours], text_columns=3),
        "Cases in which another library is faster": _losses(contested),
    }
    parts = [_conditions(results), *(f"### {k}\n\n{v}" for k, v in sections.items() if v)]
    return "\n\n".join(parts)


def _conditions(results: Results) -> str:
    text = f"Cores: {results['cores']}. Each time is the shortest of {results['rounds']} runs."
    if results["peak"]:
        text += (
            f"\nfastnn used the instruction set `{results['isa']}`. Its measured FMA peak on these"
            f" cores is {results['peak'] / 1e9:.0f} GFLOP/s in float32, and half that in float64."
        )
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return f"{text}\nVersions: {versions}."


def _time(row: Row, name: str) -> str:
    value = row["times"].get(name, BLANK)
    return number(value * 1e6) if isinstance(value, float) else value


def _ratio(numerator: float | None, denominator: float | None) -> str:
    return number(numerator / denominator) if numerator and denominator else BLANK


def _fraction_of_peak(results: Results, row: Row) -> str:
    seconds = timed(row).get("fastnn")
    if not (seconds and row["flops"] and results["peak"]):
        return BLANK
    peak = results["peak"] / (2 if row["dtype"] == "float64" else 1)
    return f"{row['flops'] / seconds / peak:.0%}"


def _times(row: Row) -> dict[str, str]:
    cells = {"case": row["label"], "model": row["model"], "per": row["unit"]}
    return cells | {name: _time(row, name) for name in NAMES}


def _ratios(results: Results, row: Row) -> dict[str, str]:
    times, peer = timed(row), fastest_peer(row)
    rivals = {"scikit-learn": "scikit-learn", "NumPy baseline": "NumPy", "fastest peer": peer}
    return {
        "case": row["label"],
        "fastest peer": peer or BLANK,
        **{f"{TIMES} {k}": _ratio(times.get(v), times.get("fastnn")) for k, v in rivals.items()},
        "% of FMA peak": _fraction_of_peak(results, row),
    }


def _neighbour(results: Results, row: Row) -> dict[str, str]:
    base = results["cases"].get(row["beside"], {"times": {}})
    return {
        "case": row["label"],
        "model": row["model"],
        "compared with": row["beside"],
        "µs": _time(row, "fastnn"),
        "time ratio": _ratio(timed(row).get("fastnn"), timed(base).get("fastnn")),
    }


def _losses(rows: list[Row]) -> str:
    lines, compared = [], 0
    for row in rows:
        times, peer = timed(row), fastest_peer(row)
        if row["times"].get("fastnn") == "failed":
            lines.append(f"- {row['label']}: fastnn's run failed.")
        elif peer and "fastnn" in times:
            compared += 1
            if times[peer] < times["fastnn"]:
                ratio = _ratio(times["fastnn"], times[peer])
                lines.append(f"- {row['label']}: {peer} is {ratio}{TIMES} as fast.")
    none = f"There are none among the {compared} cases compared." if compared else ""
    return "\n".join(lines) or none


def _table(rows: list[dict[str, str]], text_columns: int = 2) -> str:
    """Lay out rows that share their keys: text to the left, then numbers to the right."""
    if not rows:
        return ""
    columns = []
    for i, title in enumerate(rows[0]):
        cells = [title, *(row[title] for row in rows)]
        width = max(map(len, cells))
        pad, rule = (str.ljust, "-") if i < text_columns else (str.rjust, ":")
        cells.insert(1, "-" * (width - 1) + rule)
        columns.append([pad(cell, width) for cell in cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
