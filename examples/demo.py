"""Train the same network on the 8 x 8 digits with fastnn and with scikit-learn."""

import time

import numpy as np
import sklearn.neural_network
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastnn


def main():
    X, y = load_digits(return_X_y=True)
    X = (X / 16).astype(np.float32)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

    print(
        f"A 64-100-10 network on {len(X_train):,} digits ({fastnn.build_info()['isa']} kernels)\n"
    )
    print(f"{'':<14}{'accuracy':>9}{'epochs':>8}{'seconds':>9}")
    seconds = {}
    for name, library in ("fastnn", fastnn), ("scikit-learn", sklearn.neural_network):
        model = library.MLPClassifier(max_iter=500, random_state=0)
        times = []
        for _ in range(3):
            start = time.perf_counter()
            model.fit(X_train, y_train)
            times.append(time.perf_counter() - start)
        seconds[name], accuracy = min(times), model.score(X_test, y_test)
        print(f"{name:<14}{accuracy:>9.1%}{model.n_iter_:>8}{seconds[name]:>9.3f}")
    ratio = seconds["scikit-learn"] / seconds["fastnn"]
    print(f"\nfastnn was {ratio:.1f} times as fast, taking the best of three fits each.")


if __name__ == "__main__":
    main()
