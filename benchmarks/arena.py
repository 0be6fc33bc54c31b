"""The state of one benchmark run: its workers, reference scores and results."""

import platform
from pathlib import Path
from typing import Any

from cases import Case
from checks import Score
from machine import fma_peak
from worker import Worker


class Arena:
    """Starts workers as they are needed, and gathers what `tables` and `chart` show."""

    def __init__(self, cores: int, rounds: int, folder: Path | None) -> None:
        self.cores, self.rounds, self.folder = cores, rounds, folder
        self.workers: dict[tuple[str, int], Worker] = {}
        self.references: dict[Case, Score] = {}
        self.results: dict[str, Any] = {
            "cores": cores,
            "rounds": rounds,
            "versions": {"Python": platform.python_version()},
            "isa": None,
            "peak": None,
            "cases": {},
        }

    def worker(self, name: str, threads: int) -> Worker:
        """Return a contender's process for one thread setting, replacing one that has died."""
        worker = self.workers.get((name, threads))
        if worker is None or not worker.process.is_alive():
            worker = self.workers[name, threads] = Worker(name, threads, self.folder)
            self.results["versions"][name] = worker.call("version")
            if name == "fastnn":
                self.results["isa"] = worker.call("build_info")["isa"]
                self.measure_peak()
        return worker

    def reference(self, case: Case) -> Score:
        """Return scikit-learn's score on the case's short run, or NumPy's where it has none."""
        if case not in self.references:
            worker = self.worker("NumPy" if case.task == "hessian" else "scikit-learn", self.cores)
            worker.call("prepare", case.plain().short())
            self.references[case] = worker.call("run")[1]
            worker.call("release")
        return self.references[case]

    def measure_peak(self) -> None:
        """Keep the highest peak seen, since a noisy, low one would inflate the results."""
        if isa := self.results["isa"]:
            self.results["peak"] = max(self.results["peak"] or 0, fma_peak(isa, self.cores))

    def record(self, case: Case, name: str, result: float | str) -> None:
        """Store a contender's seconds per step, or a word that says why there are none."""
        generated = case.dataset and not self.folder
        row = {
            "label": case.name + (" (generated data)" if generated else ""),
            "model": case.describe(),
            "unit": case.unit,
            "dtype": case.dtype,
            "flops": None if case.bfloat16 else case.flops,  # the peak is that of float32
            "beside": case.beside,
            "published": case.published,
            "contested": len(case.contenders) > 1,
            "times": {},
        }
        self.results["cases"].setdefault(case.name, row)["times"][name] = result

    def close(self) -> None:
        """End the workers."""
        for worker in self.workers.values():
            worker.close()
