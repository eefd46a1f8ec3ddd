"""Speech recognition: all that the Conformer and DeepSpeech workloads share."""
