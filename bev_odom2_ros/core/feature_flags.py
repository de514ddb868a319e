"""Optional components of the network and of its training."""

from dataclasses import dataclass

from bev_odom2_ros.core.settings import ValidatedSettings, define_setting


@dataclass(frozen=True)
class FeatureFlags(ValidatedSettings):
    """The defaults are BEV-ODOM2 as published. The first three flags are its ablations; the rest are from OpenVO.

    The field names are command-line flags and checkpoint keys.
    """

    rotation_sampling: bool = define_setting(True, "oversample pairs with a large rotation")
    flow_loss: bool = define_setting(True, "supervise the dense BEV flow")
    pv_fusion: bool = define_setting(True, "lift the PV correlation into the bird's-eye view")
    mixed_rates: bool = define_setting(True, "skip frames to vary the interval between the frames of a pair")
    time_condition: bool = define_setting(False, "condition the network on the frame interval")
    scene_flow: bool = define_setting(False, "3-D flow from the PV flow and both frames' depths")
    geometry_tokens: bool = define_setting(False, "self-attention over rays and depths")
    fisher_rotation: bool = define_setting(False, "a matrix Fisher distribution of the rotation")

    @classmethod
    def from_preset(cls, preset: str) -> "FeatureFlags":
        return cls(time_condition=preset == "lite")
