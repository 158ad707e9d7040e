"""The batches from which `predict` would answer a question, whatever the task."""

from typing import Any

import torch
from torch import Tensor, nn

from hgcompile.data import Candidates
from hgcompile.errors import UserError
from hgcompile.training.tasks.base import Batch, Question, Task


class Listener(nn.Module):
    """Stands in for a network: it keeps what it is asked, and answers with zeros."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.batches: list[Batch] = []

    def forward(self, batch: Batch) -> Tensor:
        self.batches.append(batch)
        if batch.links is not None:
            return torch.zeros(sum(index.shape[1] for index in batch.links.values()), self.channels)
        asked = batch.truth if batch.candidates is None else batch.candidates[0]
        return torch.zeros(len(asked), self.channels)


def batches_for(task: Task, question: Question, asked: Candidates | None) -> list[Batch]:
    listener: Any = Listener(task.out_channels)
    task.predictions(listener, question, asked)
    return list(listener.batches)


def check_alone(question: Question, states: object, explain: object) -> None:
    """Each of these options asks for a table of another kind."""
    options = {"states": states, "explain": explain, "top": question.top}
    given = [name for name, value in options.items() if value is not None]
    given += ["candidates"] * (question.candidates is not None)
    if given[1:]:
        raise UserError(f"--{given[0]} and --{given[1]} write different tables; leave one out")
    question.refuse_options_of_top()
