"""Training steps as PyTorch takes them. Run this file, with torch installed, to record them."""

import math
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "pytorch_steps"
STEPS = 4
CLASSES = 5
# The optimizer, the peak rate, the weight decay and the teacher's share of the loss.
CASES = {"sgd": ("sgd", 0.1, 0.0, 0.0), "adamw": ("adamw", 0.01, 0.1, 0.7)}


def batch(seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    return rng.standard_normal((16, 3, 8, 8), np.float32), rng.integers(0, CLASSES, 16)


def record() -> None:
    import torch
    from torch import nn
    from torch.nn import functional

    class Student(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()
            )
            self.branch = nn.Sequential(
                nn.Conv2d(8, 8, 3, padding=1), nn.Hardswish(), nn.Conv2d(8, 8, 3, 1, 1, groups=8)
            )
            self.head = nn.Sequential(
                nn.MaxPool2d(2), nn.Conv2d(8, 6, 3, 2, 1), nn.Flatten(), nn.Linear(24, CLASSES)
            )

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            trunk = self.stem(x)
            return self.head(trunk + self.branch(trunk))

    x, labels = map(torch.from_numpy, batch())
    results = {}
    for case, (kind, peak, decay, distill) in CASES.items():
        torch.manual_seed(0)
        student = Student()
        teacher = nn.Sequential(nn.Flatten(), nn.Linear(192, CLASSES))
        for name, model in (("student", student), ("teacher", teacher)):
            torch.onnx.export(
                model.eval(),
                (x,),
                FOLDER / f"{name}.onnx",
                input_names=[f"{name}_input"],
                dynamic_axes={f"{name}_input": [0]},
                do_constant_folding=False,
                dynamo=False,
            )
        groups = [
            {"params": [p for p in student.parameters() if p.ndim > 1], "weight_decay": decay},
            {"params": [p for p in student.parameters() if p.ndim == 1], "weight_decay": 0.0},
        ]
        optimizer = (
            torch.optim.SGD(groups, momentum=0.9) if kind == "sgd" else torch.optim.AdamW(groups)
        )
        for step in range(STEPS):
            for group in optimizer.param_groups:
                group["lr"] = peak * (1 + math.cos(math.pi * step / STEPS)) / 2
            logits = student.train()(x)
            soft, wanted = (logits / 2).log_softmax(1), (teacher(x) / 2).softmax(1).detach()
            loss = distill * 4 * functional.kl_div(soft, wanted, reduction="batchmean")
            loss = loss + (1 - distill) * functional.cross_entropy(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        results[case] = student.eval()(torch.from_numpy(batch(1)[0])).detach().numpy()
    np.savez(FOLDER / "logits.npz", allow_pickle=False, **results)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    record()
