"""Records what Hugging Face transformers makes of the sentence pairs, to test translate.py.

Run it in an environment of its own, with torch, transformers and sentencepiece. Nothing else in the
project needs those.
"""

import csv
import json
import math
from pathlib import Path

import torch
import transformers

MODEL = "google-t5/t5-small"
DATA = Path(__file__).parents[1] / "tests/data"


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.T5ForConditionalGeneration.from_pretrained(MODEL).eval()
    made_by = f"transformers {transformers.__version__}, torch {torch.__version__}"
    with (
        (DATA / "sentence_pairs.csv").open(encoding="utf-8", newline="") as pairs,
        (DATA / "t5_small.jsonl").open("w", encoding="utf-8") as records,
        torch.no_grad(),
    ):
        print(json.dumps({"model": MODEL, "made_by": made_by}), file=records)
        for pair in csv.DictReader(pairs):
            prompt = f"translate English to {pair['language']}: {pair['source']}"
            source, target = (
                tokenizer(text, return_tensors="pt").input_ids for text in (prompt, pair["target"])
            )
            [greedy] = model.generate(source, do_sample=False, num_beams=1, max_new_tokens=256)
            record = pair | {
                "translation": tokenizer.decode(greedy, skip_special_tokens=True),
                "translation_tokens": greedy[1:].tolist(),  # the first only starts the decoder
                "target_length": target.numel(),
                "perplexity": math.exp(model(input_ids=source, labels=target).loss),
            }
            print(json.dumps(record, ensure_ascii=False), file=records)


if __name__ == "__main__":
    main()
