# Named NumPy arrays. They share one message, because each further one costs rclpy time.
string[] names
string[] dtypes  # NumPy's notation, such as "<f4"
uint32[] shapes  # for each array: its number of axes, then their sizes
uint8[] data  # each array in C order, padded to a multiple of 8 bytes
