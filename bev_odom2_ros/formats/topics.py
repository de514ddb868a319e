"""Message type names, and the conventions by which ROS names a camera's topics."""

import re
from collections.abc import Mapping

CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPE = "sensor_msgs/msg/Image"
IMU_TYPE = "sensor_msgs/msg/Imu"
NAV_SAT_FIX_TYPE = "sensor_msgs/msg/NavSatFix"
ODOMETRY_TYPE = "nav_msgs/msg/Odometry"
TF_TYPE = "tf2_msgs/msg/TFMessage"
VIDEO_PACKET_TYPE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
IMAGE_TYPES = (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE, VIDEO_PACKET_TYPE)

FLOW_IMAGE_TOPIC = "flow"
GROUND_TRUTH_TOPIC = "/ground_truth"
ODOMETRY_TOPIC = "/bev_odom2/odom"

# The subtopics of image_transport plugins, in order of preference.
_TRANSPORTS = ("", "compressed", "h264", "h265", "ffmpeg", "foxglove", "theora", "zstd", "compressedDepth")
_PROCESSING_STAGES = ("image_raw", "image_mono", "image_color", "image_rect", "image_rect_color", "image_compressed")
_DEPTH_ENCODINGS = ("16uc1", "32fc1", "64fc1")  # REP 118; thermal and infrared drivers use them too
_DEPTH_NAME = re.compile(r"depth(?!_?cam)|disparity", re.IGNORECASE)


def make_absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


def _split_transport(topic: str) -> tuple[str, str]:
    """Return the base topic and the transport, which is "" for raw images."""
    base_topic, _, transport = make_absolute(topic).rpartition("/")
    return (base_topic, transport) if transport in _TRANSPORTS else (make_absolute(topic), "")


def _get_image_name(topic: str) -> str:
    base_topic, _ = _split_transport(topic)
    return base_topic.rpartition("/")[2]


def get_camera_namespace(image_topic: str) -> str:
    base_topic, _ = _split_transport(image_topic)
    return base_topic.rpartition("/")[0]


def get_camera_info_topic(image_topic: str) -> str:
    return get_camera_namespace(image_topic) + "/camera_info"


def is_rectified(image_topic: str) -> bool:
    return _get_image_name(image_topic).startswith("image_rect")


def _has_depth_name(topic: str) -> bool:
    """Only the last two components count: `/depth/rgb/image_raw` is the colour image of a depth camera."""
    base_topic, _ = _split_transport(topic)
    return any(map(_DEPTH_NAME.search, base_topic.split("/")[-2:]))


def _get_pixel_encoding(encoding: str) -> str:
    """A CompressedImage format starts with the encoding of the raw image, as in `16UC1; png compressed`."""
    return encoding.partition(";")[0].strip().lower()


def is_depth_image(topic: str, encoding: str) -> bool:
    """Return whether a topic certainly carries depth. The name decides only for encodings that can be either."""
    if _split_transport(topic)[1] == "compressedDepth" or "compressedDepth" in encoding:
        return True
    return _get_pixel_encoding(encoding) in (*_DEPTH_ENCODINGS, "mono16") and _has_depth_name(topic)


def _may_be_depth_image(topic: str, encoding: str) -> bool:
    if not encoding or _split_transport(topic)[1] == "zstd":  # the pixel encoding is unknown
        return _has_depth_name(topic)
    return _get_pixel_encoding(encoding) in _DEPTH_ENCODINGS or is_depth_image(topic, encoding)


def _rank_topic(topic: str) -> tuple[bool, bool, bool, int, str]:
    transport = _split_transport(topic)[1]
    is_undecodable = transport in ("theora", "zstd")
    return is_undecodable, is_rectified(topic), "image_raw" not in topic, _TRANSPORTS.index(transport), topic


def find_camera_topics(topic_types: Mapping[str, str], encodings: Mapping[str, str] | None = None) -> list[str]:
    """Return one image topic per camera.

    `encodings` has the Image.encoding or CompressedImage.format of the topics for which it is known. Depth images,
    this package's flow image, and other transports and processing stages of the same camera are excluded. So are
    topics that may be depth or have no CameraInfo, if others remain.
    """
    encodings = encodings or {}
    image_topics = [
        topic
        for topic, message_type in topic_types.items()
        if message_type in IMAGE_TYPES and not topic.endswith("/" + FLOW_IMAGE_TOPIC)
    ]
    possible_depth_topics = {
        _split_transport(topic)[0]
        for topic in image_topics
        if _split_transport(topic)[1] != "compressedDepth" and _may_be_depth_image(topic, encodings.get(topic, ""))
    }
    image_topics = [topic for topic in image_topics if not is_depth_image(topic, encodings.get(topic, ""))]
    intensity_topics = [topic for topic in image_topics if _split_transport(topic)[0] not in possible_depth_topics]
    topic_by_camera: dict[str, str] = {}
    for topic in sorted(intensity_topics or image_topics, key=_rank_topic):
        is_stage = _get_image_name(topic) in _PROCESSING_STAGES
        topic_by_camera.setdefault(get_camera_namespace(topic) if is_stage else _split_transport(topic)[0], topic)
    calibrated_topics = [topic for topic in topic_by_camera.values() if get_camera_info_topic(topic) in topic_types]
    return sorted(calibrated_topics or topic_by_camera.values())
