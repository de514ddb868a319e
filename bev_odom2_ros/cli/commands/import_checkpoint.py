"""`bev-odom2 import`: converts a checkpoint that the authors of BEV-ODOM2 released into a model."""

from argparse import Namespace

from bev_odom2_ros.core.model_directory import check_model_replaceable
from bev_odom2_ros.core.model_format import METADATA_FILENAME
from bev_odom2_ros.formats.output_files import check_output_files
from bev_odom2_ros.network.export import export_model
from bev_odom2_ros.network.full_size.released_checkpoint import read_released_checkpoint


def execute_import(options: Namespace) -> None:
    output_directory = options.output_path
    check_model_replaceable(output_directory, inputs=[options.checkpoint])
    check_output_files(output_directory, [METADATA_FILENAME], options.overwrite)
    imported = read_released_checkpoint(options.checkpoint, options.camera, options.height)
    print(
        f"Preset {imported.preset}; camera height {imported.camera.height_m} m; "
        f"calibration from {imported.camera_source}",
        flush=True,
    )
    if imported.unexpected_keys:
        print(f"Unused checkpoint keys: {', '.join(map(repr, imported.unexpected_keys))}")
    export_model(imported.network, output_directory)
    print(f"Wrote {output_directory}. Use it with model:={output_directory} or --model {output_directory}")
