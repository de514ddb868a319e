"""Selects and reads the TF topics of one robot in a bag."""

import re
from collections.abc import Sequence
from contextlib import suppress

from bev_odom2_ros.core.errors import CalibrationError, RecordingError
from bev_odom2_ros.formats import topics
from bev_odom2_ros.formats.bag_reader import Bag
from bev_odom2_ros.formats.transform_tree import TransformTree


def _list_tf_namespaces(bag: Bag) -> list[str]:
    """Return the namespaces with a `tf` or `tf_static` topic, the innermost first. The root namespace is ""."""
    names = (topic.rpartition("/") for topic in bag.find_topics([topics.TF_TYPE]))
    namespaces = {namespace for namespace, _, name in names if name in ("tf", "tf_static")}
    return sorted(namespaces, key=lambda namespace: (-namespace.count("/"), namespace))


def _is_connected(tree: TransformTree, frame: str, reference_frames: Sequence[str]) -> bool:
    return bool(reference_frames) and all(tree.lookup_transform(name, frame) is not None for name in reference_frames)


def _read_namespace(bag: Bag, namespace: str, topic: str, frame: str, reference_frames: Sequence[str]) -> TransformTree:
    tree = TransformTree()
    for message in bag.read_messages(f"{namespace}/tf_static"):
        for transform in message.transforms:
            tree.add_transform(transform, is_static=True)
    if _is_connected(tree, frame, reference_frames):
        return tree
    start_time_ns, _ = next(bag.read_timed_messages(topic), (0, None))
    with suppress(RecordingError):  # the frames before the damage are still usable, and their reader reports it
        for receive_time_ns, message in bag.read_timed_messages(f"{namespace}/tf"):
            for transform in message.transforms:
                tree.add_transform(transform)
            if receive_time_ns < start_time_ns:
                tree.reset_motion()
    return tree


def _may_be_other_robot(bag: Bag, namespace: str, topic: str) -> bool:
    """Return whether `namespace` has a sensor of its own like `topic`, or is numbered like the one of `topic`."""
    has_sensor = any(name.startswith(namespace + "/") for name in bag.find_topics([bag.topic_types[topic]]))
    return has_sensor or re.sub(r"\d+", "", topic).startswith(re.sub(r"\d+", "", namespace) + "/")


def read_transform_tree(bag: Bag, topic: str, frame: str = "", reference_frames: Sequence[str] = ()) -> TransformTree:
    """Return the TF tree of the robot that publishes `topic`, whose messages are in `frame`.

    The namespaces that contain `topic` are merged, the innermost taking precedence. Another namespace is used only if
    it alone has `frame` and cannot be another robot's. Dynamic TF is not read if static TF connects `frame` to all
    `reference_frames`.
    """
    namespaces = _list_tf_namespaces(bag)
    own_namespaces = [namespace for namespace in namespaces if topic.startswith(namespace + "/")]
    tree = TransformTree()
    for namespace in own_namespaces:
        tree.add_missing_links(_read_namespace(bag, namespace, topic, frame, reference_frames))
        if _is_connected(tree, frame, reference_frames):
            return tree
    if not frame or tree.has_frame(frame):
        return tree
    other_trees = {
        namespace: other_tree
        for namespace in namespaces
        if namespace not in own_namespaces
        and (other_tree := _read_namespace(bag, namespace, topic, frame, reference_frames)).has_frame(frame)
    }
    if len(other_trees) > 1 or any(_may_be_other_robot(bag, namespace, topic) for namespace in other_trees):
        raise CalibrationError(
            f"{bag.path} has TF for {frame!r} only in {', '.join(other_trees)}, which may be another robot than that "
            f"of {topic}"
        )
    return next(iter(other_trees.values()), tree)
