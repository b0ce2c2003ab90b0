"""The outer forms of a recipe and of a log's line. Further keys are ignored."""

from typing import Any, Literal

from pydantic import Field

from emll_tvm.spec.validation import Schema

Table = dict[str, Any]


class RecipeTable(Schema):
    version: int
    architecture: str
    features: list[str]
    blocks: Table
    kernels: Table
    cores: dict[str, list[int]] = Field(default_factory=dict)
    peaks: dict[str, dict[str, float]] = Field(default_factory=dict)
    orders: dict[str, dict[str, int]] = Field(default_factory=dict)
    little: list[str] = Field(default_factory=list)


class LoggedWorkload(Schema, extra="forbid"):
    type: str
    m: int
    n: int
    k: int
    threads: int = 1


class LoggedDraft(Schema):
    kernels: Table
    tile_kib: int
    weights_kib: int


class LoggedGpu(Schema):
    gpu: str = Field(min_length=1)


class LogLine(Schema):
    workload: LoggedWorkload
    core: Table
    outcome: Literal["chosen", "right", "wrong", "crashed", "hung", "uncompilable", "refused"]
    plan: Table | None
    time: float | None
    recipe_time: float | None
    layer: str = ""
