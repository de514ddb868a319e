import pytest

from bev_odom2_ros.utils.interrupts import unwrap_keyboard_interrupt


@pytest.mark.parametrize(("cause", "expected"), [(KeyboardInterrupt, KeyboardInterrupt), (MemoryError, SystemError)])
def test_unwrap_affects_only_keyboard_interrupt(cause, expected):
    inner = SystemError()
    inner.__cause__ = cause()
    with pytest.raises(expected), unwrap_keyboard_interrupt():
        raise SystemError from inner
