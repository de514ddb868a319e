"""Tuning values of the front end. They are named tuples, so that compiled kernels can take them."""

from typing import NamedTuple


class SelectorConfig(NamedTuple):
    patch_count: int = 700  # grid cells over the usable image area
    min_cell_px: int = 6
    min_corner_score: float = 0.15  # squared grey levels per pixel; below this there is only quantisation noise
    edge_weight: float = 0.01  # of the structure tensor's trace in the score, so that an edge beats no texture


class TrackerConfig(NamedTuple):
    max_iterations: int = 8  # per pyramid level
    max_update_px: float = 2.0
    fine_tolerance_px: float = 0.02  # convergence on level 0
    coarse_tolerance_px: float = 0.15  # convergence on the other levels
    min_update_chi2: float = 1.0  # convergence on any level: the update is comparable to the position's noise
    relative_damping: float = 0.003  # of the Hessian's trace
    absolute_damping: float = 1.0
    min_residual_variance: float = 0.5  # squared grey levels, even for a perfect match
    min_coarse_correlation: float = 0.5  # below this, a coarse level leaves the position unchanged
    min_correlation: float = 0.7  # of an accepted match
    sufficient_sigma_px: float = 1.0  # on the worse axis; above this, the next coarser level is fused in
    max_level_chi2: float = 9.0  # between the positions on two levels
    max_patch_angle: float = 0.16  # radians; limits the level, since a wider patch is not planar
    guided_start_level: int = 1  # pyramid level at which a search starts from a good prediction
    default_inverse_range: float = 0.05  # per camera height; of a new patch above the horizon
    max_flow_inverse_range: float = 3.0  # per camera height; limits triangulation from the network's flow


class MatchNoiseConfig(NamedTuple):
    variance_gain: float = 3.0  # on the variance that the photometric residual implies
    min_sigma_px: float = 0.06
    flow_fraction: float = 0.004  # standard deviation per pixel of displacement
    level_variance_gain: float = 2.0  # per pyramid level: coarse patches overlap, so their errors are correlated
    # Distant patches above the horizon may be clouds, which drift together and would bias the yaw.
    min_cloud_elevation: float = 0.1  # radians
    max_cloud_inverse_range: float = 0.02  # per camera height
    cloud_sigma_gain: float = 8.0
    edge_aliasing_fraction: float = 0.02  # of the information across an edge that appears along it


class StaticMaskConfig(NamedTuple):
    pyramid_level: int = 2
    window_px: int = 5
    min_flow_px: float = 6.0  # a pixel is updated only if ground there would have moved this far
    min_variance: float = 4.0  # squared grey levels; a textureless surface looks static in any case
    min_correlation: float = 0.97  # of a static neighbourhood with itself in the previous keyframe
    learning_rate: float = 0.15
    min_static_score: float = 0.6
    # A standstill is ruled out if, within the nearest fraction of the ground, the second fraction has changed.
    nearest_ground_fraction: float = 0.12
    min_changed_fraction: float = 0.45
    noise_variance: float = 1.0  # squared grey levels on that pyramid level, from the sensor and the codec
    displacement_margin_px: float = 0.4


class FlickerConfig(NamedTuple):
    column_count: int = 24  # sampled per row
    black_level: float = 4.0  # grey levels added before a logarithm
    min_period_count: float = 1.5  # of bands in the image
    min_period_rows: int = 6
    min_variance_fraction: float = 0.3  # of the rows' gradient profile, in the fundamental frequency
    min_amplitude: float = 0.02  # root mean square of the log gain
    harmonic_count: int = 3


class FlatFieldConfig(NamedTuple):
    sample_distance: float = 0.25  # camera heights between two images of the mean
    max_sample_count: int = 25
    min_ground_inverse_range: float = 0.05  # more distant ground hardly moves in the image
    black_level: float = 2.0  # grey levels added before a logarithm or a division
    window_px: int = 9
    min_gradient_energy: float = 0.01  # of the Sobel response to the log image; weaker patterns are harmless
    # A pixel shows the pattern if this fraction of its gradient energy persists, plus the second over the sample count.
    min_persistence: float = 0.3
    chance_persistence: float = 1.5
    min_area_fraction: float = 0.08  # of the near ground; the static mask deals with less
    background_px: int = 41  # larger structures do not disturb a patch


class FrontendConfig(NamedTuple):
    min_contrast: float = 1.0  # standard deviation in grey levels; a covered lens has less
    selector: SelectorConfig = SelectorConfig()
    tracker: TrackerConfig = TrackerConfig()
    match_noise: MatchNoiseConfig = MatchNoiseConfig()
    flicker: FlickerConfig = FlickerConfig()
    flat_field: FlatFieldConfig = FlatFieldConfig()
    static_mask: StaticMaskConfig = StaticMaskConfig()
