"""Derivatives through every boundary, and the frameworks' transformations."""

import functools

import numpy as np
import pytest
import scipy.ndimage
import torch
from support.gradients import PLACES, running
from support.scipy_calls import MODES, ndimage_arguments, sample
from torch.autograd import gradcheck, gradgradcheck

import halotile as ht


def leaf(shape, dtype=float, seed=0):
    return torch.from_numpy(sample(np.random.default_rng(seed), shape, dtype)).requires_grad_()


def matrix_of(function, shape):
    """Of an affine function, from its value at each impulse."""
    offset = function(np.zeros(shape))
    return np.array([(function(own.reshape(shape)) - offset).ravel() for own in np.eye(np.prod(shape))])


@pytest.mark.parametrize("mode", MODES[:5])
@pytest.mark.parametrize(("shape", "taps"), [((9, 6), (4, 3)), ((3, 2), (15, 4)), ((1, 4), (3, 5))], ids=str)
def test_gradients_are_those_of_scipys_filter(shape, taps, mode):
    image, weights, dy = leaf(shape), leaf(taps, seed=1), leaf(shape, seed=2).detach()
    options = {"mode": mode, "cval": 1.5, "origin": (-1, 1)}
    found = torch.autograd.grad(ht.ndimage.convolve(image, weights, **options), (image, weights), dy)
    theirs = functools.partial(scipy.ndimage.convolve, **options)
    by_image = matrix_of(lambda own: theirs(own, weights.detach().numpy()), shape)
    by_weights = matrix_of(lambda own: theirs(image.detach().numpy(), own), taps)
    for gradient, matrix in zip(found, (by_image, by_weights), strict=True):
        np.testing.assert_allclose(gradient.ravel(), matrix @ dy.numpy().ravel(), atol=1e-12)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", ht.ndimage.__all__)
def test_derivatives_of_first_and_second_order(name):
    rng = np.random.default_rng(list(name.encode()))
    options = ndimage_arguments(rng, name, 2)
    leaves = [leaf((4, 7)), *([leaf(options.pop("weights").shape, complex)] if "weights" in options else [])]
    function = functools.partial(getattr(ht.ndimage, name), **options)
    assert gradcheck(function, leaves, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, leaves, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("place", PLACES)
def test_gradients_on_each_device_repeat_to_the_bit(place):
    def gradients(where, dtype):
        image, weights = (
            own.detach().to(where, dtype).requires_grad_() for own in (leaf((21, 30)), leaf((3, 4)))
        )
        blurred = ht.ndimage.gaussian_filter(ht.ndimage.correlate(image, weights, mode="mirror"), 1.0)
        return [own.cpu() for own in torch.autograd.grad(blurred.square().sum(), (image, weights))]

    with running(place):
        first, second = (gradients("cuda" if place == "cuda" else "cpu", torch.float32) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(
        first, gradients("cpu", torch.float64), rtol=1e-5, atol=1e-4, check_dtype=False
    )


def test_a_flat_region_has_a_gradient_of_zero():
    image = torch.ones(5, 5, dtype=torch.float64, requires_grad=True)
    ht.ndimage.gaussian_gradient_magnitude(image * 0, 1.0).sum().backward()
    assert (image.grad == 0).all()


def test_an_option_that_needs_a_gradient_is_refused():
    with pytest.raises(ValueError, match="requires a gradient"):
        ht.ndimage.gaussian_filter(leaf((5,)), torch.tensor(1.0, requires_grad=True))


def pipeline(image, weights, sigma=1.0):
    blurred = ht.ndimage.gaussian_filter(image, (sigma, 0.5), mode="nearest")
    edges = ht.ndimage.convolve1d(ht.ndimage.correlate(blurred, weights), [1, -1.5], 0)
    return ht.signal.convolve2d(ht.ndimage.laplace(edges), weights, "same", "wrap")


def test_torch_compile_keeps_the_filters_in_its_graph():
    compiled = torch.compile(pipeline, fullgraph=True, backend="aot_eager")
    for shape, sigma in (((6, 7), 1.0), ((9, 5), 0.6)):  # The second call makes symbols of these.
        leaves = leaf(shape), leaf((2, 3))
        results = [function(*leaves, sigma) for function in (compiled, pipeline)]
        torch.testing.assert_close(*([y, *torch.autograd.grad(y.sin().sum(), leaves)] for y in results))


def test_nested_vmaps_equal_loops():
    images, weights = leaf((2, 6, 7)).detach(), leaf((3, 2, 3)).detach()
    expected = torch.stack([torch.stack([pipeline(image, own) for own in weights]) for image in images])
    torch.testing.assert_close(
        torch.vmap(torch.vmap(pipeline, (None, 0)), (0, None))(images, weights), expected
    )
    swapped = torch.vmap(torch.vmap(pipeline, (0, None)), (None, 0))(images, weights)
    torch.testing.assert_close(swapped.transpose(0, 1), expected)


def test_jax_gives_torchs_gradients_for_each_example():
    jax = pytest.importorskip("jax")
    images, weights = leaf((2, 6, 7)), leaf((2, 3))
    slopes = jax.jit(jax.vmap(jax.grad(lambda *own: (pipeline(*own) ** 2).sum(), (0, 1)), (0, None)))
    by_images, by_weights = slopes(images.detach().numpy(), weights.detach().numpy())
    sum(pipeline(image, weights).square().sum() for image in images).backward()
    np.testing.assert_allclose(by_images, images.grad, atol=1e-9)
    np.testing.assert_allclose(by_weights.sum(0), weights.grad, atol=1e-9)
