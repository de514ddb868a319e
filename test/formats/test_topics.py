import pytest

from bev_odom2_ros.formats import topics


def find_cameras(encodings, has_encodings=True):
    topic_types = {
        topic: topics.CAMERA_INFO_TYPE if topic.endswith("camera_info") else topics.IMAGE_TYPE for topic in encodings
    }
    return topics.find_camera_topics(topic_types, encodings if has_encodings else None)


@pytest.mark.parametrize("has_encodings", [False, True])
def test_one_camera_with_many_topics_is_one_candidate(has_encodings):
    names = ["/cam/image_rect", "/cam/image_color", "/cam/image_raw", "/bev_odom2/flow", "/detector/debug"]
    encodings = dict.fromkeys(names, "rgb8") | {
        "/cam/image_raw/compressed": "jpeg",
        "/cam/image_raw/zstd": "zstd",
        "/cam/image_raw/compressedDepth": "",
        "/cam/depth/image_raw": "16UC1",
        "/cam/depth/image_raw/zstd": "zstd",
        "/cam/depth/camera_info": "",
        "/cam/camera_info": "",
    }
    assert find_cameras(encodings, has_encodings) == ["/cam/image_raw"]


@pytest.mark.parametrize(
    ("encodings", "expected"),
    [
        ({"/cam/left": "mono8", "/cam/right": "mono8"}, ["/cam/left", "/cam/right"]),
        ({"/depth_cam/rgb/image_raw": "rgb8", "/depth_cam/range/image_raw": "32FC1"}, ["/depth_cam/rgb/image_raw"]),
        ({"/depth/image_raw": "bgr8", "/tof/depth/image": "mono16"}, ["/depth/image_raw"]),
        ({"/thermal/image_raw": "16UC1"}, ["/thermal/image_raw"]),
        ({"/camera/depth/image_raw": "16UC1"}, []),
    ],
)
def test_depth_is_identified_by_encoding(encodings, expected):
    assert find_cameras(encodings) == expected


@pytest.mark.parametrize("transport", ["", "/compressed", "/zstd", "/ffmpeg"])
def test_camera_info_topic_ignores_transport(transport):
    assert topics.get_camera_info_topic("cam/image_rect" + transport) == "/cam/camera_info"
    assert topics.is_rectified("cam/image_rect" + transport)
