"""Publishes a node's status on /diagnostics, and logs changes between OK and not OK."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.ros.node_runtime import create_steady_timer

OK = DiagnosticStatus.OK
WARN = DiagnosticStatus.WARN
ERROR = DiagnosticStatus.ERROR
PUBLISH_PERIOD_S = 0.5
DISCOVERY_TIME_S = 2.0  # inputs that are missing this early are not logged
MIN_LOG_INTERVAL_S = 5.0
RATE_WINDOW_S = 3.0
EVENT_DURATION_S = 2.0


class NodeStatus(NamedTuple):
    level: bytes
    message: str
    values: Mapping[str, object]


class RateMonitor:
    """Measures the rate of an event on the steady clock, over a sliding window."""

    def __init__(self) -> None:
        self._event_times_s: deque[float] = deque(maxlen=400)
        self.event_count = 0

    def record_event(self) -> None:
        self._event_times_s.append(time.monotonic())
        self.event_count += 1

    @property
    def seconds_since_last_event(self) -> float:
        return time.monotonic() - self._event_times_s[-1] if self._event_times_s else math.inf

    @property
    def rate_hz(self) -> float:
        window_start_s = time.monotonic() - RATE_WINDOW_S
        times_s = [time_s for time_s in list(self._event_times_s) if time_s > window_start_s]
        return (len(times_s) - 1) / (times_s[-1] - times_s[0]) if len(times_s) > 1 else 0.0


class MissedFrameCounter:
    """Counts messages lost in transport, from stamp intervals that are multiples of the median interval."""

    def __init__(self) -> None:
        self._intervals_ns: deque[int] = deque(maxlen=15)
        self._last_stamp_ns = 0
        self.missed_count = 0

    def record_stamp(self, stamp_ns: int) -> None:
        interval_ns = stamp_ns - self._last_stamp_ns
        self._last_stamp_ns = stamp_ns
        if 0 < interval_ns < RATE_WINDOW_S * NS_PER_S:
            self._intervals_ns.append(interval_ns)
            self.missed_count += max(round(interval_ns / median(self._intervals_ns)) - 1, 0)


class DiagnosticsPublisher:
    def __init__(self, node: Node, get_status: Callable[[], NodeStatus]) -> None:
        self._node = node
        self._get_status = get_status
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._logged_warning = ""
        self._next_log_time_s = time.monotonic() + DISCOVERY_TIME_S
        self._last_event = ("", 0.0)  # message and expiry time, replaced atomically by any thread
        create_steady_timer(node, PUBLISH_PERIOD_S, self._publish_status)

    def report_event(self, message: str) -> None:
        """Show a transient event as a warning for `EVENT_DURATION_S`, and afterwards as `last_event`."""
        self._last_event = (message, time.monotonic() + EVENT_DURATION_S)

    def _publish_status(self) -> None:
        level, message, values = self._get_status()
        event, expiry_time_s = self._last_event
        if time.monotonic() < expiry_time_s and event not in message:
            level = max(level, WARN)
            message = f"{message}; recent event: {event}"
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name().lstrip("/"),
            message=message,
            hardware_id="none",
            values=[
                KeyValue(key=key, value=f"{value:.2f}" if isinstance(value, float) else str(value))
                for key, value in {**values, "last_event": event}.items()
            ],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)
        self._log_change(level, message)

    def _log_change(self, level: bytes, message: str) -> None:
        warning = "" if level == OK else message
        if warning == self._logged_warning or time.monotonic() < self._next_log_time_s:
            return
        if warning:
            self._node.get_logger().warning(warning)
        else:
            self._node.get_logger().info(message)
        self._logged_warning = warning
        self._next_log_time_s = time.monotonic() + MIN_LOG_INTERVAL_S
