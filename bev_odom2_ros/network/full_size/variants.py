"""The hyperparameters in which the full-size presets differ."""

from dataclasses import dataclass

from bev_odom2_ros.core.model_format import TrainingCamera
from bev_odom2_ros.network.full_size.fixed_splat import GRID_SIZE


@dataclass(frozen=True)
class Variant:
    depth_bin_count: int
    z_range_m: tuple[float, float]  # of the points that are splatted
    correlation_radius: int
    negative_slope: float  # of the leaky ReLU; 0 is a plain ReLU
    has_decoder_norm: bool  # batch norm is either in the decoder or in the heads
    max_translation_m: float  # the range of the heads' outputs
    window_top_row: int | None  # in the grid rotated so that forward is up; None centres the window
    camera: TrainingCamera  # nominal
    max_baseline_m: float  # of a training pair
    window: int = 32  # cells per side of the part of the grid that is used
    is_released: bool = True  # reproduces the authors' code where it differs from the paper


VARIANTS = {
    "nclt": Variant(
        depth_bin_count=254,
        z_range_m=(-6, 6),
        correlation_radius=4,
        negative_slope=0.01,
        has_decoder_norm=False,
        max_translation_m=3.0,
        window_top_row=32,
        camera=TrainingCamera(
            width=384,
            height=224,
            intrinsics=[170.425, 149.122, 182.755, 159.175],
            body_from_optical=[
                [-0.0131, -0.0054, 0.9999, 0.0768],
                [0.9999, -0.0018, 0.0131, 0.0043],
                [0.0017, 1.0, 0.0054, -1.2296],
            ],
            height_m=1.45,
        ),
        max_baseline_m=2.0,
    ),
    "oxford": Variant(
        depth_bin_count=112,
        z_range_m=(-5, 3),
        correlation_radius=5,
        negative_slope=0.0,
        has_decoder_norm=True,
        max_translation_m=4.0,
        window_top_row=64,
        camera=TrainingCamera(
            width=640,
            height=320,
            intrinsics=[200.0, 200.0, 254.111, 169.094],
            body_from_optical=[
                [0.0129, 0.2472, -0.9689, -2.0861],
                [-0.9998, -0.0115, -0.0162, 0.0602],
                [-0.0152, 0.9689, 0.2470, 0.1537],
            ],
            height_m=1.4,
        ),
        max_baseline_m=3.0,
    ),
    "paper": Variant(
        depth_bin_count=100,
        z_range_m=(-6, 6),
        correlation_radius=5,
        negative_slope=0.01,
        has_decoder_norm=False,
        max_translation_m=5.0,
        window_top_row=None,
        camera=TrainingCamera(
            width=640,
            height=320,
            intrinsics=[380.0, 380.0, 319.5, 159.5],
            body_from_optical=[[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, -1.6]],
            height_m=1.6,
        ),
        max_baseline_m=4.0,
        window=GRID_SIZE,
        is_released=False,
    ),
}
