"""A contender in a process of its own, which is suspended whenever it is not being timed."""

import multiprocessing
import os
import signal
import time
import traceback
import warnings
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from cases import Case
from checks import Score, score
from contenders import CONTENDERS
from data import load
from machine import pinned


class Bench:
    """The worker's side: it holds one prepared case and times runs of it."""

    def __init__(self, name: str, threads: int, folder: Path | None) -> None:
        self.contender, self.threads, self.folder = CONTENDERS[name], threads, folder

    def version(self) -> str:
        """Return the version of the contender's library."""
        self._module()  # first, since it may set up how its library is imported
        return str(import_module(self.contender.packages[0]).__version__)

    def build_info(self) -> dict[str, Any]:
        """Return the instruction sets that fastnn has chosen."""
        return import_module("fastnn").build_info()

    def prepare(self, case: Case) -> None:
        """Load the data, and let the contender do all that is not timed."""
        module = self._module()
        task = getattr(getattr(module, "TASKS", module), case.task)
        self.case, self.data = case, load(case, self.folder)
        self.call = task(case, *self.data, self.threads)

    def run(self) -> tuple[float, Score]:
        """Return the seconds per step and the score of one run."""
        start = time.perf_counter()
        outcome = self.call()
        seconds = time.perf_counter() - start
        return seconds / self.case.steps, score(self.case, *self.data, outcome)

    def release(self) -> None:
        """Free the data, which would otherwise accumulate across a dozen workers."""
        self.data = self.call = None

    def _module(self) -> ModuleType:
        return import_module(f"contenders.{self.contender.module}")


def _serve(pipe: Connection, bench: Bench) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and ends its workers
    warnings.filterwarnings("ignore", message="(?s).*converge")  # runs end at max_iter on purpose
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send((getattr(bench, method)(*arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Worker:
    """The parent's side: it calls the methods of a `Bench` that is confined to `threads` cores."""

    def __init__(self, name: str, threads: int, folder: Path | None) -> None:
        self.threads = threads
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, Bench(name, threads, folder)))
        with pinned(threads):
            self.process.start()
        far_end.close()

    def call(self, method: str, *arguments: Any) -> Any:
        """Wake the process for one call. Left awake, its thread pools would spin on our cores."""
        os.kill(self.process.pid, signal.SIGCONT)
        self.pipe.send((method, arguments))
        result, error = self.pipe.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        if error:
            raise RuntimeError(error)
        return result

    def close(self) -> None:
        """End the process."""
        self.process.kill()
        self.process.join()
        self.pipe.close()
