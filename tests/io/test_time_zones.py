"""A model of dates in a named zone, on a machine with no time-zone data."""

import pickle
import sys
import zoneinfo
from datetime import datetime, timedelta

import numpy as np
import pytest

import fastnn

pytestmark = pytest.mark.no_new_native_code


def test_absent_time_zone_data_gives_installation_advice(tmp_path, monkeypatch):
    if "Europe/Paris" not in zoneinfo.available_timezones():
        pytest.skip("no time-zone data to fit with")
    start = datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    table = {"sold": [start + timedelta(hours=7 * i) for i in range(60)]}
    model = fastnn.AutoMLPRegressor(1, random_state=0).fit(table, np.arange(60.0))
    model.save(tmp_path / "model")
    pickled, expected, folders = pickle.dumps(model), model.predict(table), zoneinfo.TZPATH
    cure = "'Europe/Paris'.*pip install.* tzdata.*conda install python-tzdata"

    try:
        with monkeypatch.context() as patch:
            for name in ["tzdata", *(name for name in sys.modules if name.startswith("tzdata."))]:
                patch.setitem(sys.modules, name, None)
            zoneinfo.reset_tzpath([])
            zoneinfo.ZoneInfo.clear_cache()
            with pytest.raises(ValueError, match=f"model' needs time-zone data.*{cure}"):
                fastnn.load(tmp_path / "model")
            with pytest.raises(ValueError, match=cure):
                pickle.loads(pickled).predict(table)
    finally:
        zoneinfo.reset_tzpath(folders)
    assert (fastnn.load(tmp_path / "model").predict(table) == expected).all()
