"""`prepare_dataset` handles constant channels and rejects empty ones."""

import numpy as np
import pytest

from ssfm_nb.data.series import build_series
from ssfm_nb.tasks.fit import Fit
from ssfm_nb.tasks.series_dataset import prepare_dataset

HOURS = np.arange(2000.0)


def make_channels():
    "Return hourly rows of a trend channel near 1e9, a daily cycle and a constant."
    rng = np.random.default_rng(0)
    meter = 1e9 + np.cumsum(rng.normal(2, 1, 2000))
    daily = np.sin(2 * np.pi * HOURS / 24) + rng.normal(0, 0.3, 2000)
    return np.c_[meter, daily, np.full(2000, 7.0)]


def test_constant_channel_is_restored_as_its_last_value():
    dataset = prepare_dataset(build_series(3600 * HOURS, make_channels()), Fit({}, dict))
    history = build_series([0], [[1e9, 0, 8.5]])
    detrended, (offset,) = dataset.scaler.detrend_series(history, dataset.time_scaler.sampling_interval)
    assert detrended.values[0, 2] == 0
    assert dataset.scaler.restore_values(np.ones((1, 1, 3)), offset, np.ones(1))[0, 0, 2] == 8.5


def test_channel_with_no_value_is_rejected():
    values = np.c_[make_channels()[:, 0], np.full(2000, np.nan)]
    with pytest.raises(ValueError, match="channel 1 has no value"):
        prepare_dataset(build_series(HOURS, values), Fit({}, dict))
