name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  pip:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: .ci/run

  colcon:
    name: ${{ matrix.distro }}, ${{ matrix.rmw }}, ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        distro: [jazzy, kilted, lyrical]
        rmw: [fastrtps, cyclonedds]
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    container: ros:${{ matrix.distro }}-ros-base
    defaults:
      run:
        shell: bash
    env:
      REQUIRE_ROS2_LAUNCH: "1"  # the launch test fails instead of skipping
      RMW_IMPLEMENTATION: rmw_${{ matrix.rmw }}_cpp
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/replay_buffer_ros
      - name: Install as in docs/robot.md
        run: |
          apt-get update
          apt-get install --yes python3-venv "ros-$ROS_DISTRO-rmw-${{ matrix.rmw }}-cpp"
          rosdep update
          rosdep install --from-paths src --ignore-src --yes
          python3 -m venv --system-site-packages /opt/venv
          /opt/venv/bin/pip install \
            --requirement src/replay_buffer_ros/requirements.txt \
            --constraint src/replay_buffer_ros/constraints-jazzy.txt
      - name: Build and test
        run: |
          # shellcheck disable=SC1090
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          # shellcheck disable=SC1091
          source /opt/venv/bin/activate
          colcon build
          # shellcheck disable=SC1091
          source install/setup.bash
          colcon test --event-handlers console_direct+ --return-code-on-test-failure
          colcon test-result --verbose
          cd src/replay_buffer_ros
          python3 -m pytest -p no:launch_testing -p no:launch_ros -m "" test/nodes test/store/test_format.py
