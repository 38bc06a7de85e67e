"""Random convolutional features as a scikit-learn transformer."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.errors import ArgumentTypeError, ArgumentValueError, UnavailableError
from halotile.ops.random_conv import Convention, Pool, RandomConv2d
from halotile.runtime import cuda, dlpack
from halotile.runtime.integers import count

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted
except ImportError as error:
    raise UnavailableError("halotile.sklearn needs scikit-learn: pip install scikit-learn") from error

__all__ = ["RandomConvFeatures"]


class RandomConvFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """``RandomConv2d.features``, flattened to one row an image.

    ``X`` is (N, C, H, W), or (N, C * H * W) with ``image_shape=(C, H, W)``. ``device="cuda"`` computes on the
    first GPU, ``batch_size`` images at a time, and still returns a NumPy array.
    uint8 pixels are divided by 255, and those of any other type are taken as they are. Features are float32.
    A pickle holds the seed, and no weights.
    """

    # Whether fit saw uint8. None where that is unknown, as in a pickle from version 0.1.0.
    _was_uint8: bool | None = None

    def __init__(
        self, width: int = 1024, kernel_size: int = 3, *, seed: int = 0, stride: int = 1, padding: int = 0,
        scale: float = 1.0, bias: float = 0.0, pool: Pool = "global", convention: Convention = "symmetric",
        image_shape: tuple[int, int, int] | None = None, device: str = "cpu", batch_size: int = 1024,
    ) -> None:  # fmt: skip
        self.width, self.kernel_size, self.seed, self.stride, self.padding = (
            width,
            kernel_size,
            seed,
            stride,
            padding,
        )
        self.scale, self.bias, self.pool, self.convention = scale, bias, pool, convention
        self.image_shape, self.device, self.batch_size = image_shape, device, batch_size

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _images(self, X: Any) -> Any:
        images = check_array(X, allow_nd=True)
        if images.dtype.kind in "biu" and images.dtype != np.uint8:
            images = images.astype(np.float32)
        if images.dtype.kind != "f" and images.dtype != np.uint8:
            raise ArgumentTypeError(
                f"X has dtype {images.dtype}; convert it to uint8, which is divided by 255, "
                "or to a float type"
            )
        if images.ndim == 2 and self.image_shape and images.shape[1] == np.prod(self.image_shape):
            images = images.reshape(-1, *self.image_shape)
        return images

    def _check_axes(self, images: Any) -> None:
        if images.ndim != 4:
            raise ArgumentValueError(
                f"X has shape {images.shape}; pass (N, C, H, W), "
                f"or flat rows that match image_shape={self.image_shape}"
            )

    def _compare_with_fit(self, images: Any) -> None:
        if images[0].size != self.n_features_in_:  # In the words of scikit-learn's own estimators.
            raise ArgumentValueError(
                f"X has {images[0].size} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input: the images at fit were {self.image_shape_}"
            )
        self._check_axes(images)
        if images.shape[1:] != self.image_shape_:
            raise ArgumentValueError(
                f"X has images of {images.shape[1:]}, and those at fit were {self.image_shape_}"
            )
        if self._was_uint8 is not None and self._was_uint8 != (images.dtype == np.uint8):
            mismatch = (
                "fit saw uint8 pixels, which are divided by 255, and X has other pixels, which are not"
                if self._was_uint8
                else "X has uint8 pixels, which are divided by 255, and fit saw other pixels, which are not"
            )
            # The caller is beyond transform, and the wrapper that scikit-learn puts round it.
            warnings.warn(f"{mismatch}; give fit and transform the same dtype", UserWarning, stacklevel=4)

    def _features(self, images: Any, out: Any = None) -> Any:
        return self.bank_.features(
            images, bias=self.bias, pool=self.pool, convention=self.convention, out=out
        )

    def fit(self, X: Any, y: Any = None) -> "RandomConvFeatures":
        """Checks the parameters, and notes the images' shape and type. Nothing is learnt."""
        images = self._images(X)
        self._check_axes(images)
        if self.device not in ("cpu", "cuda"):
            raise ArgumentValueError(f"device={self.device!r} must be 'cpu' or 'cuda'")
        options: dict[str, Any] = {
            name: getattr(self, name) for name in ("seed", "stride", "padding", "scale")
        }
        self.bank_ = RandomConv2d(images.shape[1], self.width, self.kernel_size, **options)
        self.image_shape_, self.n_features_in_ = images.shape[1:], images[0].size
        self._was_uint8 = bool(images.dtype == np.uint8)
        self.feature_shape_ = self._features(images[:0]).shape[1:]
        self._n_features_out = int(np.prod(self.feature_shape_))
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        check_is_fitted(self)
        images, step = self._images(X), count("batch_size", self.batch_size, 1, 2**62)
        self._compare_with_fit(images)
        if self.device == "cpu":
            return np.asarray(self._features(images)).reshape(len(images), -1)
        gpu, result = cuda.get_device(0), np.empty((len(images), *self.feature_shape_), np.float32)
        for start in range(0, len(images), step):
            batch, out = (gpu.upload(array[start : start + step]) for array in (images, result))
            self._features(dlpack.ExportedArray(batch), dlpack.ExportedArray(out))
            result[start : start + step] = gpu.download(out)
        return result.reshape(len(images), -1)
