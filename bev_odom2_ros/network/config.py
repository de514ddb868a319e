"""The architecture of a network: with its weights, all that is needed to rebuild it."""

from dataclasses import dataclass
from typing import Any

from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.core.model_format import TrainingCamera

_STORED_FLAGS = (
    "rotation_sampling",
    "flow_loss",
    "pv_fusion",
    "mixed_rates",
    "time_condition",
    "scene_flow",
    "geometry_tokens",
    "fisher_rotation",
)


@dataclass(frozen=True)
class NetworkConfig:
    preset: str
    flags: FeatureFlags
    camera: TrainingCamera | None = None  # the camera that a full-size preset is built for
    window: int | None = None  # cells per side of the bird's-eye view; None takes the preset's value

    @classmethod
    def from_preset(cls, preset: str, camera: TrainingCamera | None = None) -> "NetworkConfig":
        return cls(preset, FeatureFlags.from_preset(preset), camera)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "NetworkConfig":
        camera = TrainingCamera.from_dict(stored["camera"]) if stored["camera"] else None
        return cls(stored["preset"], FeatureFlags(**stored["switches"]), camera, stored["window"])

    def to_dict(self) -> dict[str, Any]:
        """Serialise to the keys that checkpoints store."""
        return {
            "preset": self.preset,
            "switches": {name: getattr(self.flags, name) for name in _STORED_FLAGS},
            "camera": self.camera.to_dict() if self.camera else None,
            "window": self.window,
        }
