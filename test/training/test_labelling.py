import shutil

import cv2
import numpy as np
import pytest

from bev_odom2_ros.core.settings import read_settings
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.inference.presets import LitePreset
from bev_odom2_ros.training.config import LabelSource
from bev_odom2_ros.training.labelling import build_labelled_sequence


def label_directory(directory, cache_path, use_ground_truth):
    options = DatasetOptions(directory, read_settings(directory / "settings.yaml"))
    return build_labelled_sequence(options, 1, LitePreset(), cache_path, use_ground_truth)


def test_odometry_labels_match_ground_truth_labels(street_directory, tmp_path):
    supervised = label_directory(street_directory, tmp_path / "supervised", use_ground_truth=True)
    self_supervised = label_directory(street_directory, tmp_path / "self_supervised", use_ground_truth=False)
    assert (supervised.is_six_dof, supervised.label_source) == (False, LabelSource.GROUND_TRUTH)
    assert (self_supervised.is_six_dof, self_supervised.label_source) == (True, LabelSource.ODOMETRY)
    expected_motion = supervised.load_pair(3, 5)["motion"]
    assert expected_motion == pytest.approx([1.6 / 1.5, 0, 0], abs=1e-4)
    assert self_supervised.load_pair(3, 5)["motion"] == pytest.approx(expected_motion, abs=0.02)


def test_pairs_exclude_lost_steps(street_directory, tmp_path):
    directory = shutil.copytree(street_directory, tmp_path / "sequence")
    cv2.imwrite(str(sorted((directory / "images").iterdir())[10]), np.zeros((300, 480), np.uint8))
    sequence = label_directory(directory, tmp_path / "cache", use_ground_truth=False)
    assert sequence.compute_end_indices(0.5)[[7, 9, 10]].tolist() == [10, 10, 11]
