"""A small GPT on bytes, with tied embeddings, on the language reference in Python's help."""

import random
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn

BYTES, LONGEST_CONTEXT = 256, 256


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, width, depth, heads):
        super().__init__()
        self.tokens = nn.Embedding(BYTES, width)
        self.positions = nn.Embedding(LONGEST_CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, BYTES, bias=False)
        self.head.weight = self.tokens.weight
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=width**-0.5)

    def forward(self, input_ids):
        x = self.tokens(input_ids) + self.positions.weight[: input_ids.size(1)]
        return self.head(self.norm(self.blocks(x)))


model = GPT


def loss(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")


def dataset(split, context, path=None):
    if split == "test":
        return None
    text = Path(path).read_text("utf-8") if path else "\n\n".join(topics.values())
    # The topics overlap, and a repeated paragraph could fall into both splits.
    paragraphs = list(dict.fromkeys(" ".join(each.split()) for each in text.split("\n\n")))
    random.Random(0).shuffle(paragraphs)
    held_out = len(paragraphs) // 10
    chosen = paragraphs[held_out:] if split == "train" else paragraphs[:held_out]
    pieces = torch.tensor(list("\n".join(chosen).encode())).unfold(0, context + 1, context)
    return [{"input_ids": piece[:-1], "labels": piece[1:]} for piece in pieces]
