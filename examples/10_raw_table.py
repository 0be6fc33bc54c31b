"""From a CSV file with a comment line, empty rows, missing values and dates to a saved model.

The file comes with matplotlib, and has share prices from Yahoo Finance. The model explains the
S&P 500's return in a month by those of some shares in the same month. It needs pandas.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import panels, run
from matplotlib.cbook import get_sample_data

import fastnn
from fastnn import AutoMLPRegressor, plot


def main():
    prices = pd.read_csv(get_sample_data("Stocks.csv", asfileobj=False), comment="#")
    prices = prices.dropna(subset="^GSPC").set_index("Date").drop(columns="^IXIC")
    X = (100 * (prices / prices.shift() - 1))[1:].reset_index()  # some shares were listed late
    y = X.pop("^GSPC")

    # The rows are in order of time, so later ones validate, and the last are kept for a test.
    past, recent, future = X.Date < "2013", X.Date.between("2013", "2018"), X.Date > "2018"
    model = AutoMLPRegressor(1, column_types={"DELL": "ignore"}, random_state=0, verbose=True)
    model.fit(X[past], y[past], X_val=X[recent], y_val=y[recent])
    score = model.score(X[future], y[future])
    print(f"R² is {model.held_out_score_:.2f} in validation, and {score:.2f} in the test")
    assert model.column_types_["Date"] == "date" and score > 0.4

    with TemporaryDirectory() as folder:
        model.save(Path(folder) / "returns.fastnn")
        served = fastnn.load(Path(folder) / "returns.fastnn")
    typed = dict.fromkeys(X, "-8,0") | {"Date": "1 March 2023", "XRX": "N/A"}
    mean, std = served.predict(typed, return_std=True)
    print(f"If the shares lose 8%, the index moves by {mean[0]:.1f} ± {std[0]:.1f}%")
    assert mean[0] < -1

    bars, months = panels(1, 2)
    plot.importances(served, ax=bars).set_title("What the model leans on")
    months.axline((0, 0), slope=1, color="0.7", linewidth=0.8)
    months.scatter(y[future], served.predict(X[future]), s=12)
    months.set(xlabel="return, %", ylabel="predicted, %", title="The months from 2018 on")


if __name__ == "__main__":
    run(main)
