import numpy as np

from engine.backends.numpy.halves import from_halves, to_halves

EVERY = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FINITE = EVERY[np.isfinite(EVERY)]


def test_every_half_is_widened_as_numpy_widens_it():
    for halves in (EVERY, FINITE, FINITE.reshape(-1, 4).T, FINITE[:7]):
        np.testing.assert_array_equal(from_halves(halves).view(np.uint32), halves.astype(np.float32).view(np.uint32))


def test_floats_at_and_beside_every_tie_are_rounded_as_numpy_rounds_them():
    exact = np.sort(FINITE.astype(np.float32))
    ties = (exact[1:] + exact[:-1]) / 2
    floats = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), exact * 1e-33])
    beyond = np.append(floats, np.float32([65519.996, 65520, -1e38, np.inf, np.nan]))
    with np.errstate(over="ignore"):
        for each in (floats, beyond, floats[::2]):
            np.testing.assert_array_equal(to_halves(each).view(np.uint16), each.astype(np.float16).view(np.uint16))
