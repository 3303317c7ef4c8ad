import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgecap.runtime.sampling import fit_length, spread


def test_frames_come_from_the_middles_of_equal_stretches():
    assert spread(100, 4) == [12, 37, 62, 87]


@given(st.integers(0, 10**6), st.integers(1, 300))
def test_indices_are_distinct_ordered_and_in_range(total, count):
    indices = spread(total, count)
    assert indices == sorted(set(indices))
    assert len(indices) == min(total, count)
    assert all(0 <= index < total for index in indices)


def test_short_clips_are_repeated_and_long_ones_averaged():
    rows = np.arange(6, dtype=np.float32)[:, None]
    assert fit_length(rows[:2], 4).ravel().tolist() == [0, 0, 1, 1]
    assert fit_length(rows, 3).ravel().tolist() == [0.5, 2.5, 4.5]


@given(st.integers(1, 60), st.integers(1, 60))
def test_fitting_drops_no_frame(total, length):
    fitted = fit_length(np.eye(total, dtype=np.float32), length)
    assert fitted.shape == (length, total) and fitted.dtype == np.float32
    assert fitted.any(axis=0).all()
