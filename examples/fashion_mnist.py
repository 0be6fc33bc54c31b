"""Train a 784-256-128-10 network on Fashion-MNIST for ten epochs, with three seeds.

Debian's package dataset-fashion-mnist puts the data in /usr/share/datasets/fashion-mnist.
"""

import argparse
import gzip
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastnn import MLPClassifier, build_info


def read_idx(path):
    """Read a gzipped IDX file of bytes: a magic number, the shape, and then the values."""
    content = gzip.decompress(path.read_bytes())
    if len(content) < 4 or content[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def load(folder, part):
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz")
    return np.divide(images.reshape(len(images), -1), 255, dtype=np.float32), labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="holds the four *-ubyte.gz files")
    parser.add_argument("--precision", choices=["bfloat16"], help="allow rounding in the products")
    arguments = parser.parse_args()
    folder, options = arguments.folder, {"batch_size": 128, "precision": arguments.precision}
    try:
        (X, y), (X_test, y_test) = load(folder, "train"), load(folder, "t10k")
    except (OSError, EOFError, ValueError) as error:
        parser.error(str(error))

    print(f"{len(X):,} images, {build_info()['isa']} kernels")
    warnings.simplefilter("ignore", ConvergenceWarning)  # stopping at ten epochs is the plan
    accuracies = []
    for seed in range(3):
        model = MLPClassifier((256, 128), max_iter=10, random_state=seed, **options)
        start = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        accuracies.append(model.score(X_test, y_test))
        print(f"seed {seed}: test accuracy {accuracies[-1]:.2%} after {seconds:.1f} s")
    print(f"median test accuracy: {np.median(accuracies):.2%}")


if __name__ == "__main__":
    main()
