"""Batches over ROS services: the server and its client."""
