"""Exports pretrained models to ONNX as their users would, to test the model compiler.

    python scripts/export_models.py OUT_FOLDER [NAME]...

NAME is whisper_encoder or decoder; without one, it exports both. The weights come from Hugging
Face. Run it in an environment of its own:

    pip install torch transformers onnx onnxscript
"""

import argparse
from pathlib import Path

import torch
import transformers

WHISPER = "openai/whisper-tiny"
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"


class FlatCache(torch.nn.Module):
    """A decoder whose cache is a flat list of tensors: each layer's keys, then its values."""

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        position_ids: torch.Tensor,
        past: list[torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export_whisper_encoder(path: Path) -> None:
    model = transformers.WhisperModel.from_pretrained(WHISPER, dtype=torch.float32)
    torch.onnx.export(
        model.encoder.eval(),
        (torch.zeros(1, 80, 3000),),
        path,
        input_names=["input_features"],
        output_names=["last_hidden_state"],
        external_data=False,
    )


def export_decoder(path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)
    config = model.config
    parts = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    # The exporter takes an example length of 0 or 1 for a constant.
    new, old = 3, 5
    example = (
        torch.zeros(1, new, dtype=torch.int64),
        torch.ones(1, old + new, dtype=torch.int64),
        torch.arange(old, old + new)[None],
        [torch.zeros(1, config.num_key_value_heads, old, config.head_dim) for _ in parts],
    )
    torch.onnx.export(
        FlatCache(model).eval(),
        example,
        path,
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{part}" for part in parts],
        output_names=["logits"] + [f"present.{part}" for part in parts],
        dynamic_shapes=(
            {1: "sequence_length"},
            {1: "total_sequence_length"},
            {1: "sequence_length"},
            [{2: "past_sequence_length"} for _ in parts],
        ),
        external_data=False,
    )


EXPORTS = {"whisper_encoder": export_whisper_encoder, "decoder": export_decoder}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="OUT_FOLDER")
    parser.add_argument("names", nargs="*", default=list(EXPORTS), metavar="NAME")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in EXPORTS]:
        parser.error(f"no model is named {unknown[0]}; choose from {', '.join(EXPORTS)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        path = args.folder / f"{name}.onnx"
        EXPORTS[name](path)
        print(path)


if __name__ == "__main__":
    main()
