"""Cuts a product into tiles and blocks, now that its shape is known.

A strip of a stays in L1 while a block of the weights streams past it from L2.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from emll_tvm.graph.ir import views
from emll_tvm.graph.ir.nodes import Contract, Node
from emll_tvm.graph.planning.formulas import FormulaWriter, index_of
from emll_tvm.graph.planning.fusion import Group
from emll_tvm.spec.limits import CACHE_LINE, FEWEST_MATRIX_ROWS
from emll_tvm.spec.nests import StripRun, TiledProduct
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import StepPlan
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.sizes import Size, ceil_div, counter, highest, larger, lowest, product, smaller
from emll_tvm.spec.types import size_of

_FEW_STRIPS = 8  # with no more, fetching the weights takes about as long as using them
_MANY_STRIPS = 16  # with this many, the rows after the last whole strip may as well go singly
_BLOCK_STRIPS = 32
_FEW_PANELS = 4
_LEAD_BYTES = 1024  # by which a single strip prefetches ahead of itself


def tiled_product(group: Group, stored: Collection[Node], buffers: list[Node]) -> TiledProduct:
    """With one strip in a block. `planned` then suits it to a core."""
    node = group.product
    assert node and isinstance(node.op, Contract) and node.op.path
    a, b, *per_column = node.inputs
    path, lead = node.op.path, node.rank - 1
    moving = [x for x in (b, *per_column) if x is b or not node.op.blocks]
    rows = [axis for axis in range(lead) if all(x.shape[axis] == 1 for x in moving)]
    rows = rows[-1:] if node.op.depthwise else rows
    row = counter("row", product(node.shape[axis] for axis in rows))
    column = counter("column", node.shape[-1])
    outer = {
        axis: counter(f"b{axis}", node.shape[axis]) for axis in range(lead) if axis not in rows
    }
    in_rows = views.index_at(row.size, [node.shape[axis] for axis in rows])
    places = dict(zip([*rows, *outer], [*in_rows, *index_of([*outer.values()])], strict=True))
    index = tuple(places[axis] for axis in range(lead))
    *taps, run = (counter(f"k{n}", a.shape[lead + n]) for n in range(node.op.summed))
    step = counter("step", ceil_div(run.extent, path.k_per_step))
    along = (*index_of(taps), step.size * path.k_per_step, *[column.size] * node.op.depthwise)
    writer = FormulaWriter(group, stored, buffers)

    def first_of(x: Node) -> tuple[Size, ...]:
        return tuple(
            index[n] if x in moving and n < lead and x.shape[n] != 1 else 0 for n in range(x.rank)
        )

    return TiledProduct(
        path,
        Settings(1, 1),
        tuple(each for each in outer.values() if each.extent != 1),
        row,
        column,
        tuple(each for each in taps if each.extent != 1),
        step,
        writer.address(a, (*index, *along)),
        writer.address(b, first_of(b)),
        tuple(writer.address(x, first_of(x)) for x in per_column),
        writer.formula((*index, *index_of([column]))),
        strips_of(row.extent, 1, 1),
        block_strips=1,
        block_panels=1,
        shares_panels=False,
        unpadded_k=highest(run.extent) if node.op.blocks else 0,
    )


def planned(
    tiled: TiledProduct,
    recipe: Recipe,
    settings: Settings,
    tallest: int,
    tuned: StepPlan | None = None,
) -> TiledProduct:
    """Threads on different cores share a product's units of work. So those follow `recipe` or the
    `tuned` blocks, and strips are no higher than `tallest`, for every core. Only the `settings` are
    each core's own."""
    path = tiled.path
    if path.beside:
        return _for_matrix_unit(tiled, recipe, settings, tuned)
    tiled = replace(tiled, strips=strips_of(tiled.row.extent, tallest, path.row_group))
    strips, panels = highest(tiled.strip_count), highest(tiled.panel_count)
    panel_bytes = max(highest(tiled.panel_stride) * size_of(path.product.weights), 1)
    streams = strips <= _FEW_STRIPS
    budget = (2 * recipe.tile_kib if streams else recipe.weights_kib // 2) << 10
    block_panels = _even(panels, tuned.block_panels if tuned else budget // panel_bytes)
    most = _BLOCK_STRIPS if block_panels < panels else min(_BLOCK_STRIPS, -(-strips // 24))
    if tiled.copies_a:
        room = (recipe.weights_kib // 2 if block_panels < panels else recipe.tile_kib // 2) << 10
        most = min(most, room // max(highest(tiled.strip_stride), 1))
    if panels < _FEW_PANELS:  # so threads need several blocks of rows
        most = min(most, max(strips // _FEW_STRIPS, _FEW_STRIPS // 2))
    shares_panels = not tiled.batch and panels > 1 and (streams or block_panels < panels)
    most = tuned.block_strips if tuned else strips if shares_panels and streams else most
    tiled = replace(tiled, block_strips=_even(strips, most), block_panels=block_panels)
    tiled = replace(tiled, shares_panels=shares_panels)
    return _with_lookahead(tiled, replace(settings, rows=tallest), block_panels * panel_bytes)


def _for_matrix_unit(
    tiled: TiledProduct, recipe: Recipe, settings: Settings, tuned: StepPlan | None
) -> TiledProduct:
    """Each block of weights has every strip transposed again, so blocks are large."""
    strips = ceil_div(tiled.row.extent, settings.rows)
    tile_bytes = 2 * max(highest(tiled.panel_stride), 1) * size_of(tiled.path.product.weights)
    panels = max((recipe.weights_kib << 10) // tile_bytes, _FEW_PANELS)
    return replace(
        tiled,
        settings=settings,
        strips=(StripRun(settings.rows, strips, 0, 0),),
        block_strips=_even(highest(strips), tuned.block_strips if tuned else _FEW_STRIPS),
        block_panels=_even(highest(tiled.panel_count), tuned.block_panels if tuned else panels),
        shares_panels=not tiled.batch and highest(strips) <= _FEW_STRIPS,
    )


def too_few_rows(tiled: TiledProduct) -> Size:
    """Not 0 when a range leaves too few for the matrix unit, and NEON can read the same a."""
    path, rows = tiled.path, tiled.row.extent
    if not path.beside or path.a_type != path.beside.a_type or isinstance(rows, int):
        return 0
    in_row = highest(tiled.column.extent * tiled.run * product(tap.extent for tap in tiled.taps))
    fewest = max(highest(ceil_div(tiled.settings.least_work, in_row)), FEWEST_MATRIX_ROWS)
    return larger(fewest - rows, 0) if lowest(rows) < fewest else 0


def _with_lookahead(tiled: TiledProduct, settings: Settings, block_bytes: int) -> TiledProduct:
    """While a block of weights is in use, the next is fetched, which may be the next layer's."""
    steps_per_prefetch = settings.steps_per_prefetch(tiled.path)
    if not steps_per_prefetch or tiled.batch:
        return replace(tiled, settings=replace(settings, lookahead=0))
    in_run = highest(tiled.step.extent) // settings.unroll * settings.lookahead
    in_tile = in_run * highest(product(tap.extent for tap in tiled.taps))
    # With a range of rows, the pace has to suit the fewest.
    strips = min(max(lowest(tiled.strip_count), 1), tiled.block_strips)
    pace = -(-block_bytes // max(in_tile * tiled.block_panels * strips, 1))
    one_block = tiled.block_panels >= highest(tiled.panel_count)
    if not in_tile or (one_block and lowest(tiled.strip_count) > _FEW_STRIPS):
        return replace(tiled, settings=replace(settings, lookahead=0))
    lead = _LEAD_BYTES if highest(tiled.strip_count) == 1 else block_bytes
    return replace(tiled, settings=settings, lookahead=(lead, min(pace, CACHE_LINE)))


def _even(extent: int, most: int) -> int:
    """The size of equal blocks that cover the extent."""
    return max(-(-extent // max(-(-extent // max(most, 1)), 1)), 1)


def strips_of(rows: Size, tallest: int, group: int) -> tuple[StripRun, ...]:
    if isinstance(rows, int):  # nearly equal heights, since a low tile spends its time loading
        groups, count = -(-rows // group), -(-rows // tallest)
        heights = [(groups // count + (n < groups % count)) * group for n in range(count)]
        heights[-1] -= groups * group - rows
        return _numbered([(height, heights.count(height)) for height in dict.fromkeys(heights)])
    whole, left = rows // tallest, rows % tallest
    if lowest(whole) >= _MANY_STRIPS:
        return _numbered([(tallest, whole), (1, left)])
    # For each lower height, a run that has one strip if just so many rows are left.
    lower = [(n, larger(smaller(left - n + 1, n - left + 1), 0)) for n in range(tallest - 1, 0, -1)]
    runs = [(tallest, whole), *(run for run in lower if run[0] <= highest(rows))]
    return tuple(
        StripRun(height, count, *((0, 0) if height == tallest else (whole * tallest, whole)))
        for height, count in runs
        if highest(count) > 0
    )


def _numbered(runs: Sequence[tuple[int, Size]]) -> tuple[StripRun, ...]:
    row: Size = 0
    strip: Size = 0
    numbered = []
    for height, count in runs:
        numbered.append(StripRun(height, count, row, strip))
        row, strip = row + height * count, strip + count
    return tuple(run for run in numbered if highest(run.strips) > 0)
