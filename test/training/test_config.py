import pytest

from bev_odom2_ros.training.config import DatasetFingerprint, LabelSource, TrainingConfig, migrate_stored_config


def test_learning_rate_decays_per_epoch_with_paper_schedule():
    config = TrainingConfig(1000, 4, 1e-4, steps_per_epoch=10)
    rates = [config.compute_learning_rate(step) for step in (0, 9, 10, 25)]
    assert rates == pytest.approx([1e-4, 1e-4, 0.95e-4, 0.9025e-4])


def test_migration_converts_config_of_release_0_1_0():
    stored = {"steps": 3, "batch_size": 3, "learning_rate": 0.003, "uses": 3, "seed": 0}
    assert migrate_stored_config(stored) == TrainingConfig(3, 3, 0.003).to_dict()


def test_migration_converts_config_of_release_0_2_0():
    stored = {
        "steps": 3,
        "batch_size": 3,
        "learning_rate": 0.0002,
        "simulated_share": 0.5,
        "epoch_steps": None,
        "seed": 4,
        "recordings": ("18 frames from 1700000000.000 s", "7 frames from -0.125 s, self-supervised"),
    }
    datasets = (
        DatasetFingerprint(18, 1.7e9, LabelSource.GROUND_TRUTH),
        DatasetFingerprint(7, -0.125, LabelSource.ODOMETRY),
    )
    expected = TrainingConfig(3, 3, 0.0002, 0.5, None, 4, datasets).to_dict()
    assert migrate_stored_config(stored) == migrate_stored_config(expected) == expected
    assert expected.keys() == stored.keys() | {"textures_sha256"}
    assert expected["recordings"][1] == {"frame_count": 7, "start_s": -0.125, "label_source": "odometry"}
