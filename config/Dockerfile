# CPU image. In the repository's root:
#   docker build -f config/Dockerfile -t bev_odom2 .
#   docker run --rm --network host --ipc host --user "$(id -u)" bev_odom2 camera_height:=0.5
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base
SHELL ["/bin/bash", "-c"]
WORKDIR /opt/bev_odom2

COPY package.xml src/bev_odom2_ros/
RUN apt-get update \
    && rosdep update --rosdistro "$ROS_DISTRO" \
    && rosdep install --from-paths src --ignore-src --rosdistro "$ROS_DISTRO" -y \
        --dependency-types exec --skip-keys rviz2 \
    && rm -rf /var/lib/apt/lists/*

COPY setup.py setup.cfg pyproject.toml README.md LICENSE src/bev_odom2_ros/
COPY bev_odom2_ros src/bev_odom2_ros/bev_odom2_ros
COPY config src/bev_odom2_ros/config
COPY launch src/bev_odom2_ros/launch
COPY models src/bev_odom2_ros/models
COPY resource src/bev_odom2_ros/resource
RUN python3 -m venv --system-site-packages venv \
    && venv/bin/pip install --no-cache-dir './src/bev_odom2_ros[cpu]' 'numpy>=1.21.6,<2' \
    && source "/opt/ros/$ROS_DISTRO/setup.bash" \
    && venv/bin/python -m colcon build --packages-select bev_odom2_ros

# Any user can write here. Mount a volume on it to keep the compiled code between containers.
RUN install --directory --mode 1777 /var/cache/bev_odom2
ENV NUMBA_CACHE_DIR=/var/cache/bev_odom2/numba ROS_HOME=/var/cache/bev_odom2/ros
STOPSIGNAL SIGINT
ENTRYPOINT ["/bin/bash", "-c", "source install/setup.bash && exec ros2 launch bev_odom2_ros odom.launch.py \"$@\"", "--"]
