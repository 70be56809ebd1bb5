"""Train the demo's network, then write it and a slice of its data beside this script.

Needs torch, onnx and numpy, and Fashion-MNIST's four IDX files (Debian: dataset-fashion-mnist).
"""

import argparse
import gzip
import math
import struct
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

BATCH = 128
KEPT_SAMPLES = {"train": 256, "t10k": 2000}
IDX_UINT8 = b"\x00\x00\x08"


def idx_names(part: str) -> tuple[str, str]:
    """The standard file names of a part's images and labels."""
    return f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"


def read_idx(path: Path) -> np.ndarray:
    raw = gzip.decompress(path.read_bytes())
    if not raw.startswith(IDX_UINT8):
        raise SystemExit(f"{path} is not an IDX file of bytes")
    rank = raw[3]
    shape = struct.unpack_from(f">{rank}I", raw, 4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * rank).reshape(shape)


def write_idx(path: Path, array: np.ndarray) -> None:
    header = IDX_UINT8 + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape)
    # Without a time stamp, the same data always gives the same file.
    path.write_bytes(gzip.compress(header + array.tobytes(), mtime=0))


def read_part(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Pixels in 0..1 as [samples, 1, 28, 28], and their labels."""
    images, labels = (torch.tensor(read_idx(folder / name)) for name in idx_names(part))
    return images.unsqueeze(1) / 255, labels.long()


def conv_norm(inputs: int, outputs: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs)))


class Network(nn.Module):
    """Five convolutions, two of which form a residual block, and a linear classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_norm(1, 32)
        self.widen = conv_norm(32, 64)
        self.residual1 = conv_norm(64, 64)
        self.residual2 = conv_norm(64, 64)
        self.head = conv_norm(64, 128)
        self.classifier = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(self.stem(x).relu(), 2)
        x = nn.functional.max_pool2d(self.widen(x).relu(), 2)
        x = (x + self.residual2(self.residual1(x).relu())).relu()
        x = nn.functional.adaptive_avg_pool2d(self.head(x).relu(), 1)
        return self.classifier(x.flatten(1))


def train(network: Network, images: torch.Tensor, labels: torch.Tensor, epochs: int) -> None:
    steps = math.ceil(len(images) / BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=epochs * steps)
    network.to(memory_format=torch.channels_last).train()
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in torch.randperm(len(images)).split(BATCH):
            loss = nn.functional.cross_entropy(network(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch} of {epochs}: loss {total / steps:.3f}", flush=True)
    network.to(memory_format=torch.contiguous_format).eval()


def accuracy(network: Network, images: torch.Tensor, labels: torch.Tensor) -> float:
    with torch.no_grad():
        predictions = torch.cat([network(batch).argmax(1) for batch in images.split(BATCH)])
    return 100 * float((predictions == labels).float().mean())


def export(network: Network, path: Path) -> None:
    # The TorchScript exporter stores no stack traces, which would hold local paths. Without its
    # constant folding BatchNorm stays in the graph, for the demo to fold.
    torch.onnx.export(
        network,
        (torch.zeros(1, 1, 28, 28),),
        path,
        dynamo=False,
        do_constant_folding=False,
        opset_version=17,
        input_names=["input"],
        output_names=["logits"],
        dynamic_axes={"input": {0: "batch"}, "logits": {0: "batch"}},
    )


def write_slice(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for part, count in KEPT_SAMPLES.items():
        for name in idx_names(part):
            write_idx(folder / name, read_idx(source / name)[:count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    for part in KEPT_SAMPLES:
        for name in idx_names(part):
            if not (args.data / name).is_file():
                parser.error(f"no {args.data / name}: install dataset-fashion-mnist or give --data")

    torch.manual_seed(0)
    network = Network()
    train(network, *read_part(args.data, "train"), args.epochs)
    write_slice(args.data, args.out / "data")
    export(network, args.out / "model.onnx")
    for folder in args.data, args.out / "data":
        images, labels = read_part(folder, "t10k")
        print(f"accuracy on {len(images)} test images: {accuracy(network, images, labels):.2f}%")


if __name__ == "__main__":
    main()
