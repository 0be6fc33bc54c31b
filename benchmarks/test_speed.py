"""Time every case for each of its contenders. Results are checked; times never are."""

import pytest
from cases import CASES
from checks import check
from contenders import CONTENDERS


class Clock:
    """A timer for pytest-benchmark that advances only by the time per step that workers report."""

    seconds = 0.0

    @classmethod
    def read(cls) -> float:
        """Return the time so far."""
        return cls.seconds


ENTRIES = [
    pytest.param(
        case,
        name,
        id=f"{case.name}:{name.replace(' ', '')}",
        marks=pytest.mark.benchmark(group=f"{case.name}, per {case.unit}", timer=Clock.read),
    )
    for case in CASES
    for name in case.contenders
]


@pytest.mark.parametrize(("case", "name"), ENTRIES)
def test_speed(benchmark, arena, case, name):
    contender = CONTENDERS[name]
    if case.bfloat16 and not arena.worker("fastnn", arena.cores).call("build_info")["bfloat16"]:
        pytest.skip("fastnn does not multiply in bfloat16 on this CPU")
    if not contender.installed():
        arena.record(case, name, "missing")
        pytest.skip(f"{name} is not installed")
    arena.record(case, name, "failed")  # stands unless every check passes

    expected = arena.reference(case)
    workers = [arena.worker(name, n) for n in contender.thread_counts(case, arena.cores)]
    longer = contender.compiled and case.shorten > 1
    if longer and case == case.plain():
        # A longer run can only be held to a bound, so first match scikit-learn on equal work.
        workers[-1].call("prepare", case.short())
        check(case, workers[-1].call("run")[1], expected, longer=False)
    for worker in workers:
        worker.call("prepare", case if longer else case.short())

    runs = []

    def one_round():
        for worker in workers:
            seconds, score = worker.call("run")
            check(case, score, expected, longer=longer)
            runs.append((seconds, worker.threads, score if isinstance(score, float) else None))
        Clock.seconds += min(runs[-len(workers) :])[0]

    benchmark.pedantic(one_round, rounds=arena.rounds)
    for worker in workers:
        worker.call("release")
    seconds, threads, score = min(runs)
    benchmark.extra_info.update(threads=threads, score=score)
    arena.record(case, name, seconds)
