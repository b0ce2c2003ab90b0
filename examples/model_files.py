"""Finds a model's files, in a folder or on Hugging Face."""

from pathlib import Path

import click
from huggingface_hub import hf_hub_download


def model_file(model: str, name: str) -> Path:
    """Finds the file `name`. `model` is a folder, or else a model's name on Hugging Face."""
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise click.ClickException(f"the folder {model} has no {name}")
        return Path(model, name)
    try:
        return Path(hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        raise click.ClickException(
            f"{model} is not a folder, and its {name} cannot be downloaded: {error}"
        ) from None
