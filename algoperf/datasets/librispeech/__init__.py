"""LibriSpeech's read English. It is prepared as 16-bit audio, transcripts and a tokenizer."""
