"""Write the output of `pytest benchmarks --benchmark-json` into the performance page and chart."""

import argparse
import json
from pathlib import Path

from chart import draw
from tables import render

START, END = "<!-- benchmark:start -->", "<!-- benchmark:end -->"


def main() -> None:
    """Replace the marked block of performance.md, and draw images/performance.png."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file")
    docs = Path(__file__).resolve().parents[1] / "docs"
    parser.add_argument("--docs", type=Path, default=docs, help="the folder of performance.md")
    arguments = parser.parse_args()

    page = arguments.docs / "performance.md"
    try:
        output = json.loads(arguments.results.read_text(encoding="utf-8"))
        before, _, rest = page.read_text(encoding="utf-8").partition(START)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    _, found, after = rest.partition(END)
    if not found:
        parser.error(f"{page} needs the lines {START} and {END}")
    if not (results := output.get("comparison")):
        parser.error(f"{arguments.results} holds no results of this suite")

    machine = output["machine_info"]
    cpu = machine["cpu"].get("brand_raw", machine["machine"])
    if "model" in machine["cpu"]:  # a virtual machine's brand may say next to nothing
        cpu += f", model {machine['cpu']['model']}"
    hardware = f"Measured on {cpu} ({machine['system']}, {machine['machine']})."
    draw(results, cpu, arguments.docs / "images" / "performance.png")
    block = f"{START}\n\n{hardware}\n{render(results, for_manual=True)}\n\n{END}"
    page.write_text(before + block + after, encoding="utf-8")


if __name__ == "__main__":
    main()
