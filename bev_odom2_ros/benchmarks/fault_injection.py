"""The faults of the soak. Each function injects one, and returns its diagnostic message or its effect."""

import array
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from nav_msgs.msg import Odometry
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

from bev_odom2_ros.benchmarks import failing_node, node_harness
from bev_odom2_ros.benchmarks.looped_sequence import FRAME_INTERVAL_NS
from bev_odom2_ros.benchmarks.soak_harness import INJECTED_FRAME, SoakHarness
from bev_odom2_ros.core.errors import OdometryError
from bev_odom2_ros.core.types import NS_PER_S, Fix
from bev_odom2_ros.geometry import rotations, se2
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER

PUBLISH_INTERVAL_S = FRAME_INTERVAL_NS / NS_PER_S
MAX_POSITION_ERROR_M = 1.0  # over a fault that the node must bridge


def _publish_frames_until(harness: SoakHarness, text: str) -> str:
    """Publish frames, of which no odometry is expected, until a diagnostic message contains `text`."""

    def publish_next_frame() -> None:
        harness.publish_frame(harness.advance_frame())
        harness.spin_for(PUBLISH_INTERVAL_S)

    return harness.wait_for_diagnostic(text, on_poll=publish_next_frame)


def _run_frames_until(harness: SoakHarness, text: str) -> str:
    return harness.wait_for_diagnostic(text, on_poll=partial(harness.run_frames, 1))


def _publish_bad_image(harness: SoakHarness, message: Image, text: str) -> str:
    """The diagnostics must report the image although valid frames follow it."""
    harness.image_publisher.publish(message)
    harness.spin_for(3 * PUBLISH_INTERVAL_S)
    return _run_frames_until(harness, text)


def _check_pose_across(inject_fault: Callable[[SoakHarness], None], harness: SoakHarness) -> str:
    """Raise unless the estimated motion from before the fault until the recovery is the true motion."""
    start_estimate = harness.estimated_pose
    start_pose = harness.get_true_pose()
    inject_fault(harness)
    harness.wait_for_recovery()
    estimated_motion = se2.compute_relative_pose(start_estimate, harness.estimated_pose)
    error_x, error_y, _ = estimated_motion - se2.compute_relative_pose(start_pose, harness.get_true_pose())
    error_m = math.hypot(error_x, error_y)
    if not error_m < MAX_POSITION_ERROR_M:
        raise OdometryError(
            f"{inject_fault.__name__} caused an error of {error_m:.2f} m at frame {harness.frame_count}"
        )
    return f"position error {error_m:.2f} m"


def repeat_images(harness: SoakHarness) -> None:
    """Publish each image three times, with new stamps."""
    for _ in range(10):
        frame = harness.get_current_frame()
        for repeat_index in (1, 2):
            harness.publish_frame(replace(frame, stamp_ns=frame.stamp_ns + repeat_index * FRAME_INTERVAL_NS // 3))
            harness.spin_for(PUBLISH_INTERVAL_S / 3)
        harness.run_frames(1)


def freeze_camera(harness: SoakHarness) -> None:
    frozen_image = harness.get_current_frame().image
    for _ in range(15):
        harness.publish_frame(replace(harness.advance_frame(), image=frozen_image))
        harness.spin_for(PUBLISH_INTERVAL_S / 3)


def drop_frames(harness: SoakHarness) -> None:
    for _ in range(20):
        harness.advance_frame()
        harness.spin_for(PUBLISH_INTERVAL_S / 3)


def stamp_in_bursts(harness: SoakHarness) -> None:
    """Stamp every other frame 1 ms before the next one, as a driver does that stamps on arrival."""
    delay_ns = FRAME_INTERVAL_NS - NS_PER_S // 1000
    for _ in range(8):
        harness.run_frames(1, lambda frame: replace(frame, stamp_ns=frame.stamp_ns + delay_ns))
        harness.run_frames(1)


def publish_future_stamp(harness: SoakHarness) -> None:
    frame = harness.advance_frame()
    harness.publish_frame(replace(frame, stamp_ns=frame.stamp_ns + 3600 * NS_PER_S))
    harness.spin_for(PUBLISH_INTERVAL_S)


def _run_with_sensor_gain(harness: SoakHarness, gain: float | None) -> None:
    """Afterwards the wheel driver restarts, so its pose jumps to the origin."""
    harness.sensor_gain = gain
    harness.run_frames(15)
    harness.sensor_gain = 1.0
    harness.wheel_pose = np.zeros(3)
    harness.run_frames(15)


def silence_sensors(harness: SoakHarness) -> None:
    _run_with_sensor_gain(harness, None)


def corrupt_sensors(harness: SoakHarness) -> None:
    _run_with_sensor_gain(harness, math.nan)


def spin_wheels(harness: SoakHarness) -> None:
    _run_with_sensor_gain(harness, 2.0)


def advance_clock(harness: SoakHarness) -> str:
    harness.stamp_ns += 60 * NS_PER_S
    harness.wait_for_recovery()
    return "odometry resumed"


def delay_calibration(harness: SoakHarness) -> str:
    return _publish_frames_until(harness, "no CameraInfo")


def delay_mount(harness: SoakHarness) -> str:
    from bev_odom2_ros.ros.transforms import StaticBroadcaster

    harness.info_publisher.publish(node_harness.build_camera_info_message(harness.camera))
    message = _publish_frames_until(harness, "no mount")
    mount = harness.sequence.mount
    transform = MESSAGE_BUILDER.build_transform_stamped(
        MESSAGE_BUILDER.build_header(0, "base_link"),
        node_harness.OPTICAL_FRAME,
        (mount.x_m, mount.y_m, 0.0),
        rotations.to_angles(mount.level_from_optical),
    )
    StaticBroadcaster(harness.node).sendTransform(transform)
    return message


def restart_camera(harness: SoakHarness) -> str:
    harness.node.destroy_publisher(harness.image_publisher)
    for _ in range(30):
        harness.advance_frame()
    message = harness.wait_for_diagnostic("no images")
    harness.image_publisher = harness.create_matched_publisher(Image, node_harness.IMAGE_TOPIC)
    return message


def change_resolution(harness: SoakHarness) -> str:
    def run_enlarged_frame() -> None:
        harness.run_frames(1, lambda frame: replace(frame, image=cv2.resize(frame.image, None, fx=1.5, fy=1.5)))

    return harness.wait_for_diagnostic("the camera changed to 480 x 360", on_poll=run_enlarged_frame)


def change_calibration(harness: SoakHarness) -> str:
    harness.camera = replace(harness.sequence.camera, fx=200.0, fy=200.0)
    message = _run_frames_until(harness, "f 200.0")
    harness.camera = harness.sequence.camera
    return message


def publish_zero_stamp(harness: SoakHarness) -> str:
    message = node_harness.build_image_message(replace(harness.advance_frame(), stamp_ns=0))
    return _publish_bad_image(harness, message, "stamp is zero")


def repeat_stamp(harness: SoakHarness) -> str:
    previous_stamp_ns = harness.stamp_ns
    message = node_harness.build_image_message(replace(harness.advance_frame(), stamp_ns=previous_stamp_ns))
    return _publish_bad_image(harness, message, "must increase")


def rewind_clock(harness: SoakHarness) -> str:
    harness.stamp_ns -= 60 * NS_PER_S
    return _run_frames_until(harness, "time jumped backwards")


def truncate_image(harness: SoakHarness) -> str:
    message = node_harness.build_image_message(harness.advance_frame())
    message.data = array.array("B", bytes(100))
    return _publish_bad_image(harness, message, "100 bytes")


def publish_unknown_encoding(harness: SoakHarness) -> str:
    message = node_harness.build_image_message(harness.advance_frame())
    message.encoding = "unknown8"
    return _publish_bad_image(harness, message, "unknown8")


def corrupt_calibration(harness: SoakHarness) -> str:
    camera_info = node_harness.build_camera_info_message(harness.camera)
    camera_info.k = np.full(9, np.nan)
    camera_info.p = np.full(12, np.nan)
    harness.info_publisher.publish(camera_info)
    return _publish_frames_until(harness, f"{node_harness.CAMERA_INFO_TOPIC}: ")


def corrupt_fixes(harness: SoakHarness) -> str:
    def publish_fixes() -> None:
        for latitude in (math.nan, math.inf, 1e9):
            fix = Fix(harness.stamp_ns, latitude, 8.4, sigma_m=0.3)
            harness.fix_publisher.publish(node_harness.build_fix_message(fix))
        harness.spin_for(PUBLISH_INTERVAL_S)

    return harness.wait_for_diagnostic("no valid position", "gnss_bridge", publish_fixes)


def corrupt_odometry(harness: SoakHarness) -> str:
    publisher = harness.node.create_publisher(Odometry, node_harness.ODOMETRY_TOPIC, 10)

    def publish_odometry() -> None:
        for x in (math.nan, 1e300):
            header = MESSAGE_BUILDER.build_header(harness.stamp_ns + 1, "odom")
            message = Odometry(header=header, child_frame_id=INJECTED_FRAME)
            message.pose.pose.position.x = x
            publisher.publish(message)
        harness.spin_for(PUBLISH_INTERVAL_S)

    message = harness.wait_for_diagnostic("no valid pose", "gnss_bridge", publish_odometry)
    harness.node.destroy_publisher(publisher)
    return message


def reset_under_load(harness: SoakHarness) -> str:
    client = harness.node.create_client(Trigger, "/bev_odom2/reset")
    harness.wait_until(client.service_is_ready)
    harness.spin_for(node_harness.MATCHING_DELAY_S)
    futures = []
    for index in range(40):
        harness.publish_frame(harness.advance_frame())
        if index % 5 == 0:
            futures.append(client.call_async(Trigger.Request()))
        harness.spin_for(0.005)
    harness.wait_until(lambda: all(future.done() for future in futures))
    if not all(future.result().success for future in futures):
        raise OdometryError("a reset request failed")
    harness.node.destroy_client(client)
    return harness.wait_for_diagnostic("was reset")


def fail_inference(harness: SoakHarness) -> str:
    flag_path = harness.directory / failing_node.FAILURE_FILENAME
    flag_path.touch()
    message = _publish_frames_until(harness, "the estimator failed")
    flag_path.unlink()
    return message


FAULTS: dict[str, Callable[[SoakHarness], str]] = {
    "camera restart": restart_camera,
    "resolution change": change_resolution,
    "calibration change": change_calibration,
    "zero stamp": publish_zero_stamp,
    "repeated stamp": repeat_stamp,
    "backward clock jump": rewind_clock,
    "forward clock jump": advance_clock,
    "single future stamp": partial(_check_pose_across, publish_future_stamp),
    "repeated images": partial(_check_pose_across, repeat_images),
    "frozen camera": partial(_check_pose_across, freeze_camera),
    "missing frames": partial(_check_pose_across, drop_frames),
    "stamps in bursts": partial(_check_pose_across, stamp_in_bursts),
    "silent wheels and gyro": partial(_check_pose_across, silence_sensors),
    "NaN wheels and gyro": partial(_check_pose_across, corrupt_sensors),
    "spinning wheels": partial(_check_pose_across, spin_wheels),
    "truncated image": truncate_image,
    "unknown encoding": publish_unknown_encoding,
    "invalid calibration": corrupt_calibration,
    "invalid fixes": corrupt_fixes,
    "invalid odometry": corrupt_odometry,
    "resets under load": reset_under_load,
    "inference failure": fail_inference,
}
