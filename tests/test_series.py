"""`fit_series` and its models, mostly one trained on a series that observes one channel per row."""

from operator import attrgetter

import jax
import numpy as np
import pytest
from conftest import SAVED_DIRECTORY
from hypothesis import given, settings, strategies as st
from problems import make_meter_series, make_video_series

import ssfm_nb as sf
from ssfm_nb.data.series import build_series
from ssfm_nb.tasks.fit import Fit
from ssfm_nb.tasks.series_dataset import prepare_dataset

KEY = jax.random.key(0)
TIMES, VALUES = make_meter_series(9000)


def test_forecasts_are_accurate_beyond_the_training_range(forecaster):
    """Training ended at row 3,000. The level is now three times as far from its start as it ever was."""
    origins, lags = np.arange(8000, 8900, 9), np.array([1, 5, 20, 60])
    draws = np.stack(
        [forecaster.forecast(jax.random.key(i), TIMES[:i], VALUES[:i], TIMES[i + lags]) for i in origins], 1
    )
    truth = VALUES[origins[:, None] + lags]
    optimal_crps = np.c_[np.full(4, 0.5), 0.5 * np.sqrt(lags + 3)] / np.sqrt(np.pi)
    assert np.all(np.nanmean(sf.crps(draws, truth), 0) < 1.5 * optimal_crps) and 0.85 < sf.coverage(draws, truth) < 0.98


def test_a_forecast_ignores_padding_and_rows_before_its_context(forecaster):
    at, recent_rows = TIMES[[500, 510]], slice(500 - forecaster.context - 20, 500)
    expected = forecaster.forecast(KEY, TIMES[:500], VALUES[:500], at)
    np.testing.assert_allclose(
        forecaster.forecast(KEY, TIMES[recent_rows], VALUES[recent_rows], at), expected, atol=1e-3, rtol=0
    )
    padded = np.r_[VALUES[:500], np.full((9, 2), np.nan)]
    np.testing.assert_array_equal(forecaster.forecast(KEY, TIMES[:509], padded, at), expected)
    dates = TIMES.astype("datetime64[s]")
    np.testing.assert_array_equal(forecaster.forecast(KEY, dates[:500], VALUES[:500], dates[[500, 510]]), expected)


def test_forecasts_stay_in_range_at_100_times_longest(forecaster):
    draws = forecaster.forecast(KEY, TIMES[:500], VALUES[:500], [TIMES[499] + 100 * forecaster.longest])[:, 0]
    assert np.all(abs(draws[:, 0] - 20) < 12)
    np.testing.assert_allclose(draws[:, 1].mean() - 1e6, 2 * (500 + forecaster.longest / 36), rtol=0.1)


def test_new_lengths_and_counts_do_not_recompile(forecaster, caplog):
    forecaster.forecast(KEY, TIMES[:200], VALUES[:200], TIMES[200:210], n=100)
    with jax.log_compiles():
        assert forecaster.forecast(KEY, TIMES[:17], VALUES[:17], TIMES[17:60], n=333).shape == (333, 43, 2)
    assert "Compiling" not in caplog.text


@settings(max_examples=10, deadline=None, derandomize=True)
@given(lengths=st.lists(st.integers(1, 30), min_size=12, max_size=20), length=st.integers(1, 40))
def test_a_window_contains_rows_of_one_series(lengths, length):
    lengths = [40, 40, *lengths]
    times, values = [np.arange(n) for n in lengths], [np.full(n, float(k)) for k, n in enumerate(lengths)]
    dataset = prepare_dataset(build_series(times, values), Fit({}, sf.Forecaster), plain=True)
    arrays = dataset.tabulate_rows(np.ones(sum(lengths), bool))
    windows, row_index = arrays.get_history(np.arange(sum(lengths)), length, False)
    assert (windows.values == arrays.values[:, None]).all()
    np.testing.assert_array_equal(row_index, np.minimum(np.concatenate(times), length - 1))
    np.testing.assert_array_equal(windows.gap.h.sum(1, where=np.arange(length) <= row_index[:, None]), row_index)


def test_seconds_days_and_unix_times_give_the_same_training_data():
    hours = np.cumsum(np.random.default_rng(0).integers(1, 4, 1000))
    expected, *others = (
        prepare_dataset(build_series(times, VALUES[:1000]), Fit({}, sf.Forecaster))
        for times in (3600 * hours, hours / 24, 1.7e9 + 3600 * hours)
    )
    get_settings = attrgetter("context", "time_scaler.max_horizon", "time_scaler.span", "cycles")
    for actual in others:
        assert get_settings(actual) == get_settings(expected)
        assert actual.make_autoencoder_config() == expected.make_autoencoder_config()
        np.testing.assert_equal(
            actual.tabulate_rows(~actual.is_held_out), expected.tabulate_rows(~expected.is_held_out)
        )


@pytest.mark.slow
def test_ragged_series_with_missing_values_train_and_identify_the_run(tmp_path):
    rng = np.random.default_rng(0)
    times = [np.cumsum(rng.uniform(0.5, 1.5, n)) for n in rng.integers(1, 9, 400)]
    values = [
        np.where(rng.random((len(t), 2)) < 0.4, np.nan, rng.normal(0, 0.1, (len(t), 2)) + rng.normal()) for t in times
    ]
    model = sf.fit_series(times, values, trend=False, updates=300, out=tmp_path, progress=False)
    # Only the first channel is observed, and it is correlated with the second.
    draws = model.forecast(KEY, [0, 1], [[1.0, np.nan], [1.0, np.nan]], [3])
    np.testing.assert_allclose(draws.mean((0, 1)), 1, atol=0.2)
    np.testing.assert_array_equal(sf.load(tmp_path).forecast(KEY, [0, 1], [[1.0, np.nan], [1.0, np.nan]], [3]), draws)
    with pytest.raises(ValueError, match="the data"):
        sf.fit_series(times[1:], values[1:], trend=False, updates=300, out=tmp_path)


@pytest.mark.parametrize(
    ("times", "values", "at", "error_pattern"),
    [
        (TIMES[:50], VALUES[:50], TIMES[10], "backwards"),
        (TIMES[:50], VALUES[:50], [], "at least one time"),
        (TIMES[:50], VALUES[:50], [np.nan], "NaN"),
        (TIMES[:50], VALUES[:50], [1e15], "times the longest"),
        (TIMES[:50], VALUES[:50, :1], TIMES[60], "one series"),
        (TIMES[:50] / 86_400, VALUES[:50], TIMES[60] / 86_400, "other units"),
        (np.float32(1.7e9 + np.arange(50) * 60), VALUES[:50], TIMES[60], "float32"),
        (TIMES[:50], VALUES[:50] * [1, np.nan], TIMES[60], "holds no value"),
        (TIMES[:50], VALUES[:50] * [100, 1], TIMES[60], "'heat' has moved far outside"),
    ],
)
def test_invalid_forecast_arguments_raise(forecaster, times, values, at, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        forecaster.forecast(KEY, times, values, at)


def test_frames_outside_the_training_range_raise():
    model = sf.load(SAVED_DIRECTORY / "v1" / "frames-default")
    with pytest.raises(ValueError, match="range of the training frames"):
        model.forecast(KEY, np.arange(3), 257.0 * make_video_series()[1][0, :3], [4])


@pytest.mark.parametrize(
    ("values", "options", "error_pattern"),
    [
        (np.full((100, 2), np.nan), {}, "every value is missing"),
        (VALUES[:100].astype(str), {}, "real numbers"),
        (np.ones((100, 2000)), {}, "channels"),
        (VALUES[:100], {"context": 0}, "context"),
        (VALUES[:100], {"latent": 10**6}, "latent"),
        (VALUES[:100], {"channels": ["a"]}, "channel names"),
    ],
)
def test_invalid_training_data_raises(values, options, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        sf.fit_series(TIMES[:100], values, **options)
