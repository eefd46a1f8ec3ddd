"""One trial. `loop.py` is the place to start reading."""
