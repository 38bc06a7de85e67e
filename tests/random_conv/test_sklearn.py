"""RandomConvFeatures keeps scikit-learn's conventions, and is not silent about the scale of pixels."""

import pickle
import warnings

import numpy as np
import pytest
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import check_estimator

import halotile as ht
from halotile.sklearn import RandomConvFeatures

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 3, 8, 8), np.uint8)


class RowsAsImages(RandomConvFeatures):
    """scikit-learn's checks pass tables of many widths. Each row becomes an image one pixel high."""

    def _images(self, X):
        return super()._images(check_array(X)[:, None, None, :])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks():
    check_estimator(RowsAsImages(4, 1))


@pytest.mark.parametrize(("at_fit", "later"), [("u1", "f4"), ("u1", "i8"), ("f8", "u1"), ("i4", "u1")])
def test_pixels_on_another_scale_than_at_fit_warn(at_fit, later):
    features = pickle.loads(pickle.dumps(RandomConvFeatures(4).fit(PIXELS.astype(at_fit))))
    with pytest.warns(UserWarning, match="uint8") as caught:
        features.transform(PIXELS.astype(later))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("at_fit", "later"), [("u1", "u1"), ("f8", "f4"), ("f4", "i8"), ("u2", "f4")])
def test_pixels_on_the_same_scale_give_the_same_features(at_fit, later):
    features = RandomConvFeatures(4).fit(PIXELS.astype(at_fit))
    with warnings.catch_warnings(action="error"):
        first, second = (features.transform(PIXELS.astype(dtype)) for dtype in (at_fit, later))
    np.testing.assert_allclose(first, second, rtol=1e-5)


def test_a_pickle_that_lacks_the_type_at_fit_transforms_in_silence():
    features = RandomConvFeatures(4).fit(PIXELS)
    expected = features.transform(PIXELS)
    del features._was_uint8
    restored = pickle.loads(pickle.dumps(features))
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(restored.transform(PIXELS), expected)
        np.testing.assert_allclose(restored.transform(PIXELS / 255), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "words"),
    [((2, 100), "X has 100 features, but RandomConvFeatures is expecting 192"), ((2, 3, 4, 16), "those at fit"), ((2, 3, 64), "flat rows")],
)  # fmt: skip
def test_images_of_another_shape_are_refused(shape, words):
    features = RandomConvFeatures(4, image_shape=(3, 8, 8)).fit(PIXELS)
    with pytest.raises(ht.ArgumentValueError, match=words):
        features.transform(np.zeros(shape, np.uint8))
