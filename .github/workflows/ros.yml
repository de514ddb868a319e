name: ROS 2

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  full-ros:
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    runs-on: ubuntu-latest
    timeout-minutes: 40
    container:
      image: ros:${{ matrix.distro }}-ros-base
      options: --shm-size=512m
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/bev_odom2_ros
      - name: Install, as the README does
        run: |
          apt-get update
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src --rosdistro "$ROS_DISTRO" -y --skip-keys rviz2
          python3 -m venv --system-site-packages /opt/odom_venv
          /opt/odom_venv/bin/pip install './src/bev_odom2_ros[cpu]' 'numpy>=1.21.6,<2' 'pytest>=8' scipy
      - name: Build
        run: |
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          /opt/odom_venv/bin/python -m colcon build --packages-select bev_odom2_ros
      - name: Test
        env:
          # ROS's launch_testing plugins do not load in a current pytest, and the tests do not use them.
          PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"
        run: |
          source /opt/odom_venv/bin/activate
          source install/setup.bash
          # Without these the tests would only be skipped.
          python -c 'import bondpy, cv_bridge, launch_ros, sensor_msgs_py, tf2_ros'
          ros2 pkg prefix robot_localization
          cd src/bev_odom2_ros
          python -m pytest test/ros test/benchmarks/test_soak.py
