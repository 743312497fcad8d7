# One column of a batch: a NumPy array in C order.
string name
string dtype  # NumPy's notation, such as "<f4"
uint32[] shape
uint8[] data
