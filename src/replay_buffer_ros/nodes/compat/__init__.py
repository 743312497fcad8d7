"""All that leans on the internals of rclpy, its build or a DDS vendor."""
