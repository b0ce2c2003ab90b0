"""The choices that a recipe makes for one path. None of them changes a layout."""

from dataclasses import asdict, dataclass, fields, replace

from emll_tvm.spec.limits import CACHE_LINE, MATRIX_ROWS, MAX_ROWS
from emll_tvm.spec.orders import PLAIN, order_named
from emll_tvm.spec.paths import PANELS, KernelPath
from emll_tvm.spec.types import size_of

EDGE_TILES = {1: (1, 2, 4, 8), 2: (2, 3, 4, 8)}  # their heights, by their width in vectors
VECTOR_REGISTERS = 32
HIGHEST_LEAST_WORK = 1 << 20
# whole: one 128-bit load. half: one 64-bit load, twice as often.
# split: a 64-bit load, a load into a general register and an insert, which in-order cores can pair.
LOAD_BYTES = {"whole": 16, "half": 8, "split": 16}


@dataclass(frozen=True)
class Settings:
    rows: int  # of the tallest tile
    unroll: int  # steps of K in the loop's body
    order: str = "plain"
    a_load: str = "whole"
    b_load: str = "whole"
    prefetch: int = 0  # bytes ahead in a panel of weights, into L1; 0 for none
    lookahead: int = 0  # prefetches of the next block of weights, into L2, in the loop's body
    up_to: int = 0  # of a direct path: the rows at which, with a long K, packing is as fast
    least_work: int = 0  # of the matrix unit: a product with fewer multiplies stays on NEON

    @property
    def name(self) -> str:
        """What shapes a kernel's code, other than its own tile."""
        loads = self.a_load[0] + self.b_load[0]
        return f"{self.order}_u{self.unroll}{loads}_p{self.prefetch}l{self.lookahead}"

    def in_place(self, path: KernelPath) -> "Settings":
        """The kernels that read b in place have prefetches of their own. The steps of 8-bit ones
        are long, so a pass takes only what one load of a serves."""
        plain = replace(self, prefetch=0, lookahead=0)
        if path.product.sums != "int32":
            return plain
        a_load = "half" if path.row_group == 1 else self.a_load
        unroll = LOAD_BYTES[a_load] // path.a_step_bytes
        return replace(
            plain, unroll=unroll, a_load=a_load, b_load="whole" if path.widen else self.b_load
        )

    def for_one_row(self, path: KernelPath) -> "Settings":
        """Without a dot product, a row of bytes waits for the core, and its passes are short."""
        twice = replace(self, unroll=2 * self.unroll, lookahead=2 * self.lookahead)
        widens_bytes = path.widen and path.product.inputs[0] in ("int8", "float32")
        is_whole_panel = path.reader == PANELS and not path.edge_of
        return twice if widens_bytes and is_whole_panel and self.order != PLAIN else self

    def at_edge(self, path: KernelPath, vectors: int) -> "Settings":
        """An edge tile has few multiplies to hide prefetches behind. It leaves its weights to the
        core's own prefetcher, unless it skips whole lines of them."""
        prefetch = self.prefetch if path.b_step_bytes > CACHE_LINE else 0
        lookahead = vectors if self.lookahead else 0
        return replace(self, rows=MAX_ROWS, prefetch=prefetch, lookahead=lookahead)

    def steps_per_prefetch(self, path: KernelPath) -> int:
        steps = self.unroll * (16 // size_of(path.a_type) if path.direct else 1)
        return steps // self.lookahead if self.lookahead else 0

    def validate(self, path: KernelPath) -> None:
        for field in fields(self):
            if type(value := getattr(self, field.name)) is not field.type:
                raise ValueError(f"{field.name} cannot be {value!r}")
        if path.beside:
            return self._validate_for_matrix_unit()
        if self.least_work:
            raise ValueError("only a path of the matrix unit takes least_work")
        if self.order != PLAIN:
            order_named(self.order)
        if self.a_load not in LOAD_BYTES or self.b_load not in ("whole", "split"):
            raise ValueError("a_load can be whole, half or split, and b_load whole or split")
        if not 1 <= self.rows <= MAX_ROWS or self.rows % path.row_group:
            raise ValueError(f"rows must be a multiple of {path.row_group}, from 1 to {MAX_ROWS}")
        if not 1 <= self.unroll <= 16:
            raise ValueError("unroll must be from 1 to 16")
        if not 0 <= self.prefetch <= 4096 or self.prefetch % 64:
            raise ValueError("prefetch must be a multiple of 64, from 0 to 4096")
        if self.lookahead < 0 or self.unroll % (self.lookahead or 1):
            raise ValueError("lookahead must be 0, or divide unroll")
        if path.direct != (self.up_to > 0):
            raise ValueError("a direct path needs up_to, and no other takes it")
        if path.direct and (self.rows > 6 or self.a_load == "half" or self.prefetch):
            raise ValueError("a direct path takes at most 6 rows, no half loads and no prefetch")
        if path.architecture == "armv7" and self != Settings(
            min(self.rows, 4), self.unroll, prefetch=self.prefetch
        ):
            raise ValueError("an ARMv7 path takes at most 4 rows, unroll and prefetch")
        if path.product.blocks and (self.rows > 4 or self.unroll > 1 or self.a_load == "half"):
            raise ValueError(
                "a path with blocks takes at most 4 rows, an unroll of 1 and no half loads"
            )
        if path.direct or not path.multiply or path.product.blocks:
            return
        steps_in_load = LOAD_BYTES[self.a_load] // path.a_step_bytes
        if not steps_in_load or self.unroll % steps_in_load:
            raise ValueError(f"unroll = {self.unroll} does not use up {self.a_load} loads of a")
        sums = self.rows * path.columns * size_of(path.product.sums) // 16
        if sums + path.row_groups(self.rows) + 2 > VECTOR_REGISTERS:
            raise ValueError(f"{self.rows} rows need more than {VECTOR_REGISTERS} registers")

    def _validate_for_matrix_unit(self) -> None:
        if self != Settings(MATRIX_ROWS, self.unroll, least_work=self.least_work):
            raise ValueError(f"the matrix unit takes rows = {MATRIX_ROWS}, unroll and least_work")
        if not (1 <= self.unroll <= 8 and 0 <= self.least_work <= HIGHEST_LEAST_WORK):
            raise ValueError(f"unroll must be 1 to 8, and least_work 0 to {HIGHEST_LEAST_WORK}")

    def to_json(self) -> dict[str, object]:
        """The first release refuses a key that it does not know."""
        return {key: x for key, x in asdict(self).items() if x or key != "least_work"}
