"""What translation and language modelling share."""
