"""WMT's German and English sentence pairs. They are prepared as tokens, with a tokenizer.

The mini scale's pairs are generated, like the smoke scale's, from `grammar`.
"""
