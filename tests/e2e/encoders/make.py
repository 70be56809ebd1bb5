"""Write the tiny seeded BERTs of this folder. It needs torch, transformers and onnxscript."""

from pathlib import Path

import onnx
import torch
import transformers

INPUTS = ["input_ids", "attention_mask"]
# Attention, whether to use the newer exporter, and the opset.
EXPORTS = [("eager", False, 14), ("sdpa", False, 17), ("sdpa", True, 20), ("sdpa", True, 23)]


def export(attention: str, dynamo: bool, opset: int) -> None:
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=40,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=24,
        max_position_embeddings=32,
        initializer_range=0.2,
        attn_implementation=attention,
    )
    ids = torch.ones(2, 8, dtype=torch.long)
    axes = {name: {0: "batch", 1: "tokens"} for name in INPUTS}
    path = Path(__file__).with_name(f"{attention}_{'dynamo' if dynamo else 'script'}{opset}.onnx")
    torch.onnx.export(
        transformers.BertForSequenceClassification(config).eval(),
        (ids, ids.tril(4)),
        path,
        dynamo=dynamo,
        opset_version=opset,
        input_names=INPUTS,
        output_names=["logits"],
        external_data=False,
        **{"dynamic_shapes" if dynamo else "dynamic_axes": axes},
    )
    # The stack traces would be most of the file.
    model = onnx.load(path)
    graph = model.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.initializer):
        part.ClearField("metadata_props")
    onnx.save(model, path)


if __name__ == "__main__":
    for arguments in EXPORTS:
        export(*arguments)
