"""Detects the layout of a dataset, and opens it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.datasets import euroc_tum, image_directory, kitti, nclt_oxford, video
from bev_odom2_ros.datasets.bag import read_bag
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions
from bev_odom2_ros.datasets.motion_inputs import add_motion_inputs
from bev_odom2_ros.formats.bag_reader import Bag, list_storage_files, open_bag
from bev_odom2_ros.geometry.mount import Mount, get_default_pitch_warning


def _read_layout(options: DatasetOptions, stack: ExitStack) -> tuple[Dataset, Bag | None]:
    """Return the dataset and, if it is one, its bag. `stack` closes the files that stay open."""
    path = options.path
    if (camera_index := kitti.find_odometry_camera(path)) is not None:
        return kitti.read_odometry_sequence(options, camera_index), None
    if (camera_index := kitti.find_raw_camera(path)) is not None:
        return kitti.read_raw_drive(options, camera_index), None
    if (path / nclt_oxford.NCLT_IMAGE_DIRECTORY).is_dir():
        return nclt_oxford.read_nclt(options), None
    if (path / nclt_oxford.OXFORD_IMAGE_DIRECTORY).is_dir():
        return nclt_oxford.read_oxford(options), None
    if camera_directory := euroc_tum.find_euroc_camera(path):
        return euroc_tum.read_euroc(options, camera_directory), None
    if euroc_tum.is_tum_rgbd(path):
        return euroc_tum.read_tum_rgbd(options), None
    if list_storage_files(path):
        bag = stack.enter_context(open_bag(path))
        return read_bag(options, bag), bag
    if directory := image_directory.find_image_directory(path):
        return image_directory.read_image_directory(options, directory), None
    if path.suffix.lower() in video.SUFFIXES:
        return stack.enter_context(video.open_video_dataset(options)), None
    raise RecordingError(
        f"{path} is not a bag, a video, a directory of images, or a KITTI, EuRoC, TUM RGB-D, NCLT or RobotCar sequence"
    )


@contextmanager
def open_dataset(options: DatasetOptions) -> Iterator[Dataset]:
    """The frames of a bag or a video can be read only inside the `with` block."""
    if not options.path.exists():
        raise RecordingError(f"{options.path} does not exist")
    with ExitStack() as stack:
        dataset, bag = _read_layout(options, stack)
        settings = options.settings
        if settings.camera_height is not None and dataset.mount == Mount.from_settings(settings):
            dataset = replace(dataset, mount_warning=get_default_pitch_warning(settings))
        yield add_motion_inputs(dataset, settings, bag)
