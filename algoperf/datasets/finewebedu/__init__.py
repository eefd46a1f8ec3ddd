"""FineWeb-Edu's web pages. They are prepared as a shuffled stream of GPT-2's tokens."""
