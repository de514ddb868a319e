import numpy as np

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.config import MotionModelConfig
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.motion_model import ConstantVelocityModel


def train_model(twists, period_ns):
    """Return the model after `twists`, and each prior's errors in sigmas."""
    model = ConstantVelocityModel(0.3, MotionModelConfig())
    errors = []
    for index, twist in enumerate(twists):
        interval = index * period_ns, (index + 1) * period_ns
        motion = se2.exp(np.array(twist) * period_ns / NS_PER_S)
        prior = model.predict_motion(*interval)
        errors.append((motion - prior.motion) / np.sqrt(prior.covariance.diagonal()))
        model.update_velocity(*interval, MotionEstimate(motion, 1e-8 * np.eye(3)), is_reliable=True)
    return model, np.abs(errors)


def test_prior_adapts_to_agile_robot():
    rng = np.random.default_rng(0)
    frame_counts = 1 + (np.arange(300) % 7 == 0)
    twists = np.column_stack([frame_counts, np.zeros(300), rng.normal(0, 1.5, 300)])
    _, errors = train_model(twists, NS_PER_S // 26)
    assert errors[30:].max() < 4
    assert np.median(errors[30:, 2]) > 0.2


def test_prior_stays_tight_for_smooth_motion():
    period_ns = NS_PER_S // 10
    model, _ = train_model([(0.8, 0, 0.1)] * 100, period_ns)
    prior = model.predict_motion(100 * period_ns, 101 * period_ns)
    assert np.sqrt(prior.covariance.diagonal()).max() < 0.02


def test_outage_sigma_matches_slow_rover():
    model, _ = train_model([(0.1, 0, 0.03)] * 30, NS_PER_S)
    increments = [model.extrapolate_motion(s * NS_PER_S, (s + 1) * NS_PER_S, 1.0).increment for s in range(30, 34)]
    x_sigma, _, yaw_sigma = np.sqrt(sum(increment.covariance.diagonal() for increment in increments))
    assert 0.3 < x_sigma < 1.0
    assert 5 < np.degrees(yaw_sigma) < 20
