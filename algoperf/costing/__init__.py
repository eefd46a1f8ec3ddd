"""`algoperf cost`: what a step of an algorithm costs at full size. See docs/reference/cost.md."""
