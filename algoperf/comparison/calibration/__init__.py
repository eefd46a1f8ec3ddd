"""`algoperf calibrate`: a comparison's first phase by itself, and writing down what it finds."""
