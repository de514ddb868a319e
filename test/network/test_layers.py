"""The layers that replace a slow or unsupported ONNX operator, against torch's own."""

from functools import partial

import pytest

pytest.importorskip("torch", reason="needs the train extra")

import torch

from bev_odom2_ros.network.layers import compute_arctangent, compute_channel_softmax, sum_channels


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (compute_arctangent, torch.atan),
        (compute_channel_softmax, partial(torch.softmax, dim=1)),
        (sum_channels, partial(torch.sum, dim=1, keepdim=True)),
    ],
)
@pytest.mark.parametrize("scale", [0.0, 1e-4, 1.0, 30.0, 1e4])
def test_layer_matches_torch_in_value_and_gradient(function, reference, scale):
    generator = torch.Generator().manual_seed(0)
    values = (scale * torch.randn(2, 3, 4, 5, generator=generator)).requires_grad_()
    actual = function(values)
    expected = reference(values)
    output_gradient = torch.randn(expected.shape, generator=generator)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-9)
    torch.testing.assert_close(
        torch.autograd.grad(actual, values, output_gradient),
        torch.autograd.grad(expected, values, output_gradient),
        rtol=1e-3,
        atol=1e-6,
    )
