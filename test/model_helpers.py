from bev_odom2_ros.inference.presets import create_preset
from bev_odom2_ros.training.pair import collate_pairs
from bev_odom2_ros.training.pair_sampler import PairRule
from bev_odom2_ros.training.simulated_pairs import SimulatedPairDataset


def create_simulated_batch(config, pair_count):
    preset = create_preset(config.preset, config.camera)
    dataset = SimulatedPairDataset(preset, config.flags, PairRule.from_network_config(config), (12345,))
    return collate_pairs(dataset[0][:pair_count])
