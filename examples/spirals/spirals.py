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
    turn, labels = 9 * torch.rand(2000, generator=generator), torch.arange(2000) % 2
    points = torch.view_as_real(torch.polar(turn / 3, turn + torch.pi * labels))
    return torch.utils.data.TensorDataset(points, labels)


def metrics(outputs, targets):
    return {"accuracy": (outputs.argmax(axis=1) == targets).mean()}
