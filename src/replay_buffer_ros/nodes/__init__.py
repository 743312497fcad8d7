"""The ROS nodes and the client: the only code that imports rclpy."""
