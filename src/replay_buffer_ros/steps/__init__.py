"""Turn messages into steps and episodes. Nothing here touches the disk or ROS."""
