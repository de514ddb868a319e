from bev_odom2_ros.training.comparison import Comparison, ErrorChange, average_comparisons, format_comparisons


def create_comparison(network=(), fused=()):
    return Comparison("sequence", ErrorChange(*network), ErrorChange(*fused))


def test_regression_is_decided_by_fused_when_measured():
    assert create_comparison(network=(4, 3), fused=(1, 1.01)).is_regression
    assert not create_comparison(network=(3, 4), fused=(1, 0.9)).is_regression
    assert create_comparison(network=(4, 5)).is_regression
    assert not create_comparison().is_regression


def test_average_skips_unmeasured_sequences():
    mean = average_comparisons([create_comparison((1, 2)), create_comparison((3, 6), (1, 2)), create_comparison()])
    assert (mean.network, mean.fused) == ((2, 4), (1, 2))


def test_table_states_conclusion():
    assert "WORSE" in format_comparisons([create_comparison((4, 3), (1, 1.2))], "lite")
    assert "too short" in format_comparisons([create_comparison()], "lite")
    table = format_comparisons([create_comparison((1, 2)), create_comparison((9, 3))], "lite")
    assert "5.00 -> 2.50" in table
    assert table.endswith("the network did not rise, but it rose on 1 of 2 sequences.")
