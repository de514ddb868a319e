"""`bev-odom2 export`: exports a checkpoint as a model, or builds a model's engines, which needs no torch."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from tqdm import tqdm

from bev_odom2_ros.core.model_directory import check_model_replaceable
from bev_odom2_ros.core.model_format import METADATA_FILENAME, WEIGHTS_FILENAME
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats.output_files import check_output_files
from bev_odom2_ros.inference.model import Model

PROGRESS_INTERVAL_S = 0.2


def _export_checkpoint(source: Path, output_directory: Path, overwrite: bool) -> None:
    from bev_odom2_ros.network.export import export_model
    from bev_odom2_ros.network.factory import load_network

    check_model_replaceable(output_directory, inputs=[source, source / WEIGHTS_FILENAME])
    check_output_files(output_directory, [METADATA_FILENAME], overwrite)
    export_model(load_network(source), output_directory)
    print(f"Wrote {output_directory}")


def _build_backend(settings: Settings) -> None:
    with (
        ThreadPoolExecutor(1) as executor,
        tqdm(desc="building and verifying", bar_format="{desc}: {elapsed}", disable=None) as progress,
    ):
        future = executor.submit(Model, settings)
        while wait([future], PROGRESS_INTERVAL_S).not_done:
            progress.refresh()
    print(f"{settings.model} is ready on {future.result().backend.name}")


def execute_export(options: Namespace) -> None:
    if options.output_path:
        _export_checkpoint(options.source, options.output_path, options.overwrite)
    if options.backend or not options.output_path:
        model = str(options.output_path or options.source)
        _build_backend(Settings(model=model, backend=options.backend or "tensorrt", precision=options.precision))
