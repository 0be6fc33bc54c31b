"""The workloads. To add one, add a line to `CASES`; each contender has one function per task."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

ALONE = ("fastnn",)
BASELINES = (*ALONE, "scikit-learn", "NumPy")
FRAMEWORKS = ("PyTorch", "torch.compile", "JAX")
TRAINERS = (*BASELINES, *FRAMEWORKS)
SMALL_TRAINERS = (*TRAINERS, "Numba")  # a large network's time is all in BLAS
PREDICTORS = (*BASELINES, "PyTorch", "JAX", "ONNX Runtime", "OpenVINO")

# scikit-learn's defaults, for the contenders that have to spell them out.
ALPHA, RATE, MOMENTUM, BETA1, BETA2, EPSILON = 1e-4, 1e-3, 0.9, 0.9, 0.999, 1e-8
SEED = 0

Task = Literal["train", "lbfgs", "hessian", "partial_fit", "resume", "perceptron", "predict"]


@dataclass(frozen=True)
class Case:
    """One workload: a model, its data, and who runs it."""

    name: str
    layers: tuple[int, ...]  # features, hidden widths, then classes or regression outputs
    rows: int
    batch: int = 1
    epochs: int = 1
    task: Task = "train"
    solver: str = "adam"
    rate: float = RATE  # only JAX reads this, for the benchmark of the time to accuracy
    activation: str = "relu"
    dropout: float = 0.0  # this and the next are fastnn's alone
    lazy: bool = False
    bfloat16: bool = False  # for products; such a case is skipped where fastnn would not use it
    container: Literal["array", "list", "frame"] = "array"  # of the rows to predict
    regression: bool = False
    shuffle: bool = True
    average: bool = False  # this and the next are options that only fastnn's perceptron has
    joint: bool = False
    dtype: str = "float32"
    dataset: str | None = None  # a file in the --data folder
    density: float | None = None  # the fraction of non-zeros, if the data is sparse
    words: int | None = None  # the data's columns, if they are hashed into a wider first layer
    contenders: tuple[str, ...] = SMALL_TRAINERS
    shorten: int = 1  # how many times less work the short run does
    beside: str | None = None  # the case that fastnn's time is set against
    published: bool = False  # whether the manual shows that ratio

    def short(self) -> "Case":
        """Return the same steps, fewer of them, for contenders that need seconds for the rest.

        Cutting rows rather than epochs leaves each row's set-up spread over as many passes.
        """
        if self.batch == self.rows or self.dataset:
            return replace(self, epochs=max(1, self.epochs // self.shorten), shorten=1)
        return replace(self, rows=self.rows // self.shorten, shorten=1)

    def plain(self) -> "Case":
        """Return the nearest case that scikit-learn can run."""
        smooth = self.activation in ("gelu", "silu")
        return replace(
            self,
            layers=(self.words or self.layers[0], *self.layers[1:]),
            activation="relu" if smooth else self.activation,
            **{"dropout": 0.0, "lazy": False, "bfloat16": False, "words": None},
        )

    @property
    def units(self) -> tuple[int, ...]:
        """The layer sizes of the model, in which two classes share one output."""
        binary = self.layers[-1] == 2 and not self.regression
        return (*self.layers[:-1], 1) if binary else self.layers

    @property
    def steps(self) -> int:
        """How many times a run repeats the `unit` that it is reported in."""
        if self.task in ("perceptron", "resume"):
            return self.epochs
        return self.epochs * -(-self.rows // self.batch)

    @property
    def unit(self) -> str:
        """What one reported time covers."""
        units = {"train": "step", "lbfgs": "iteration", "hessian": "product", "perceptron": "epoch"}
        return units.get(self.task, "call")

    @property
    def flops(self) -> float | None:
        """Unpadded matrix FLOPs in a mean step, or None where the FMA peak does not apply."""
        sizes = [fan_in * fan_out for fan_in, fan_out in pairwise(self.units)]
        if self.task == "train" and not self.density:
            per_row = 3 * sum(sizes) - sizes[0]  # no error is sent back through the first layer
        elif self.task == "predict" and self.batch > 1:
            per_row = sum(sizes)
        else:
            return None
        return 2 * per_row * self.rows * self.epochs / self.steps

    def describe(self) -> str:
        """Summarise the model for a table."""
        parts = ["-".join(map(str, self.layers))]
        if self.task == "perceptron":
            parts.append(f"{self.rows:,} rows")
        else:
            parts.append(f"batch {self.batch:,}")
        usual = ("adam", "relu", "float32")
        parts += [v for v in (self.solver, self.activation, self.dtype) if v not in usual]
        parts += ["bfloat16"] * self.bfloat16 + ["lazy"] * self.lazy
        return ", ".join(parts)


def variant(base: Case, suffix: str, **changes: Any) -> Case:
    """Return a neighbour of `base`, which fastnn runs alone unless `contenders` is given."""
    changes = {"contenders": ALONE, "beside": base.name, **changes}
    return replace(base, name=f"{base.name}-{suffix}", **changes)


def perceptron(name: str, layers: tuple[int, int], rows: int, **options: Any) -> Case:
    """Return a ten-epoch perceptron case."""
    options |= {"epochs": 10, "task": "perceptron", "contenders": BASELINES}
    return Case(f"perceptron-{name}", layers, rows, **options)


ONLINE = Case("online", (20, 32, 2), 50_000, batch=1, epochs=5, solver="sgd", shorten=200)
TINY = Case("tiny", (2, 16, 16, 2), 32_000, batch=32, epochs=20, shorten=25)
DEFAULT = Case("default", (64, 100, 10), 20_000, batch=200, epochs=20, shorten=4)
TABULAR = Case("tabular", (8, 64, 64, 2), 32_000, batch=64, epochs=10, shorten=5)
IMAGE = Case("image", (784, 256, 128, 10), 25_600, 128, 3, contenders=TRAINERS, shorten=5)
WIDE = Case("wide", (512, 1024, 1024, 10), 10_240, 256, 3, contenders=TRAINERS, shorten=5)
BINARY = perceptron("binary", (100, 2), 200_000)
TEN_CLASSES = perceptron("ten-classes", (784, 10), 60_000)
SMALL_SET = variant(DEFAULT, "5-batches", rows=1_000, epochs=400, shorten=1)
PREDICT = Case("predict", DEFAULT.layers, 100_000, task="predict", contenders=PREDICTORS)
ONE_ROW = replace(PREDICT, name="predict-one-row", rows=10_000, shorten=5)
SMS = {"dataset": "sms_spam_counts.svmlight.gz", "density": 0.00153}
# Calls of `partial_fit` on a trained model: each an epoch in batches of 200, or one row.
EPOCH = Case("sms-epoch", (8_713, 64, 2), 5_574, 5_574, 10, "resume", dtype="float64", **SMS)
EPOCH = replace(EPOCH, contenders=ALONE)
LAZY_EPOCH = variant(EPOCH, "lazy", lazy=True, published=True)
HASHED = {"layers": (2**20, 64, 2), "words": 8_713}
HASHED_ROW = replace(EPOCH, name="sms-row-hashed", batch=1, epochs=2, **HASHED)
ROUNDING = {"bfloat16": True, "contenders": (*ALONE, *FRAMEWORKS), "published": True}

# What the prediction cases' model is fitted on, outside the timing.
PREDICTOR = replace(DEFAULT, rows=2_000, epochs=5)

CASES = [
    ONLINE,
    variant(ONLINE, "float64", dtype="float64"),
    TINY,
    variant(TINY, "float64", dtype="float64"),
    DEFAULT,
    variant(DEFAULT, "float64", dtype="float64", contenders=SMALL_TRAINERS, published=True),
    variant(DEFAULT, "rows-x10", rows=10 * DEFAULT.rows, shorten=100),
    variant(DEFAULT, "tanh", activation="tanh"),
    variant(DEFAULT, "logistic", activation="logistic"),
    variant(DEFAULT, "one-output", layers=(64, 100, 1), regression=True),
    *(variant(DEFAULT, f"width-{n}", layers=(64, n, 10)) for n in (32, 37, 48, 128, 129, 144)),
    SMALL_SET,
    variant(SMALL_SET, "and-7-rows", rows=1_007),
    TABULAR,
    variant(TABULAR, "float64", dtype="float64"),
    IMAGE,
    variant(IMAGE, "float64", dtype="float64", contenders=TRAINERS, published=True),
    variant(IMAGE, "bfloat16", **ROUNDING),
    variant(IMAGE, "dropout", dropout=0.2, published=True),
    *(variant(IMAGE, name, activation=name) for name in ("gelu", "silu")),
    WIDE,
    variant(WIDE, "float64", dtype="float64", published=True),
    variant(WIDE, "bfloat16", **ROUNDING),
    Case(
        "full-batch",
        (4, 32, 16, 4),
        10_000,
        batch=10_000,
        epochs=300,
        activation="tanh",
        regression=True,
        shuffle=False,
        shorten=3,
    ),
    Case("sparse-sms", (8_713, 100, 2), 5_574, 200, 10, contenders=BASELINES, shorten=3, **SMS),
    EPOCH,
    LAZY_EPOCH,
    variant(LAZY_EPOCH, "hashed", **HASHED),
    HASHED_ROW,
    variant(HASHED_ROW, "lazy", lazy=True, epochs=200, published=True),
    Case(
        "lbfgs-california",
        (8, 64, 64, 1),
        20_640,
        batch=20_640,
        epochs=20,
        task="lbfgs",
        solver="lbfgs",
        regression=True,
        dtype="float64",
        dataset="california.csv.gz",
        contenders=BASELINES,
    ),
    Case(
        "hessian-california",
        (8, 64, 64, 1),
        20_640,
        batch=20_640,
        epochs=5,
        task="hessian",
        activation="tanh",
        regression=True,
        dtype="float64",
        dataset="california.csv.gz",
        contenders=("fastnn", "NumPy", "JAX"),
    ),
    BINARY,
    variant(BINARY, "averaged", average=True),
    perceptron("binary-float64", (100, 2), 200_000, dtype="float64"),
    TEN_CLASSES,
    variant(TEN_CLASSES, "averaged", average=True),
    variant(TEN_CLASSES, "joint", joint=True),
    perceptron("a9a", (123, 2), 32_561, dataset="a9a_train.svmlight.gz", density=0.113),
    ONE_ROW,
    *(variant(ONE_ROW, name, container=name, published=True) for name in ("list", "frame")),
    replace(PREDICT, name="predict-100k-rows", batch=100_000, epochs=5),
    Case(
        "partial-fit-one-row",
        DEFAULT.layers,
        10_000,
        task="partial_fit",
        shuffle=False,
        contenders=BASELINES,
        shorten=25,
    ),
]
