"""ImageNet-pretrained weights for the image encoder of `paper`."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.network.full_size.resnet import ResNet50

REPOSITORY = "timm/resnet50.a1_in1k"  # Apache-2.0


def load_imagenet_weights(encoder: ResNet50, path: Path | None) -> None:
    """Load a safetensors file with torchvision's key names. If `path` is None, download it from Hugging Face."""
    try:
        weights = load_file(path or hf_hub_download(REPOSITORY, "model.safetensors"))
        encoder.load_state_dict({name: value for name, value in weights.items() if not name.startswith("fc.")})
    except Exception as error:  # the errors of the hub, safetensors and torch have no narrower common base
        raise ModelError(
            f"cannot read ResNet-50 weights from {path or REPOSITORY} ({str(error)[:150]}): "
            "pass a .safetensors file with --encoder-weights, or use --from-scratch"
        ) from error
