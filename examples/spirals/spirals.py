import torch
from torch import nn


def model(width):
    return nn.Sequential(
        nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2)
    )


def loss(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets, reduction="none")


def dataset(split):
    generator = torch.Generator().manual_seed(["train", "validation", "test"].index(split))
    turn, noise = 12 * torch.rand(2000, generator=generator), torch.randn(2000, 2, generator=generator)
    labels = torch.arange(2000) % 2
    points = torch.view_as_real(torch.polar(turn, turn + torch.pi * labels)) + 0.3 * noise
    return torch.utils.data.TensorDataset(points / 4, labels)


def metrics(outputs, targets):
    return {"accuracy": (outputs.argmax(axis=1) == targets).mean()}
