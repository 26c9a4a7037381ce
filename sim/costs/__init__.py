"""What a layer costs: its parameters, its counted operations and its measured time."""
