import numpy as np
import pytest

from bev_odom2_ros.simulation.randomized_textures import create_randomized_bank
from bev_odom2_ros.simulation.randomized_worlds import Environment, build_randomized_scene
from bev_odom2_ros.simulation.scenarios import RANDOMIZED, SCENARIOS
from bev_odom2_ros.simulation.sequence import TEXTURE_SEED, SimulatedSequence

# The mean intensities of 2 x 3 blocks of the first frame. Published accuracy figures depend on these scenes.
BLOCK_MEANS = {
    "street": [118.77, 132.74, 94.35, 137.94, 134.67, 84.66],
    "traffic": [143.72, 128.59, 146.32, 66.42, 80.3, 96.79],
    "rooms": [78.41, 110.08, 102.43, 135.27, 155.99, 130.21],
    "glossy": [64.35, 111.16, 140.72, 108.37, 136.49, 148.96],
}


def render_first_image(name):
    frame, _ = next(iter(SimulatedSequence(SCENARIOS[name])))
    return frame.image


@pytest.mark.parametrize("name", BLOCK_MEANS)
def test_scenario_renders_reference_image(name):
    block_means = render_first_image(name).reshape(2, 150, 3, 160).mean(axis=(1, 3))
    assert block_means.ravel() == pytest.approx(BLOCK_MEANS[name], abs=0.1)


@pytest.mark.parametrize("name", RANDOMIZED)
def test_randomized_scenario_is_deterministic(name):
    image = render_first_image(name)
    assert image.std() > 10
    assert np.array_equal(image, render_first_image(name))


@pytest.mark.parametrize("environment", Environment)
def test_randomized_scene_is_valid_for_any_seed(environment):
    route = np.column_stack([np.linspace(0, 10, 20), np.zeros((20, 2))])
    for seed in range(40):
        rng = np.random.default_rng(seed)
        scene = build_randomized_scene(
            rng, environment, route, rng.uniform(0.06, 2.5), create_randomized_bank(TEXTURE_SEED)
        )
        assert all(np.isfinite(column).all() for column in scene.boxes)
        assert (scene.boxes.half_extents > 0).all()


def test_simulate_uses_seed_zero(run_cli, tmp_path):
    run_cli("simulate", "street", "--seconds", 0.1, "--out", tmp_path / "default")
    run_cli("simulate", "street", "--seconds", 0.1, "--seed", 0, "--out", tmp_path / "zero")
    default, zero = (min((tmp_path / name / "images").iterdir()).read_bytes() for name in ("default", "zero"))
    assert default != zero
