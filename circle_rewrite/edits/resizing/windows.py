"""Operators that state the size of an image: pools, resizes and transposed convolutions."""

from circle_rewrite.edits.resizing.reshapes import stated_shape
from circle_rewrite.edits.resizing.tracker import Changes, Tracker, Use, shown
from circle_rewrite.ir import Dim, Node, Padding, Shape, hint, is_static
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import RESHAPES, RESIZES
from circle_rewrite.ops.shapes import entries, shape_of
from circle_rewrite.ops.spatial import window_count

_LARGEST_USUAL_WINDOW = 3
_POOL_OPTIONS = {1: ("filter_height", "stride_h"), 2: ("filter_width", "stride_w")}


def _images(tracker: Tracker, node: Node) -> tuple[Shape, Shape, Shape]:
    """The height and width of the former operand, of the new one, and of the former result."""
    former = tracker.former[node]
    old, new, result = (shape_of(value, 4)[1:3] for value in (former.x, node.x, former.output))
    return old, new, result


def pool(tracker: Tracker, node: Node) -> Changes:
    """A window that covers an axis is global if what comes after it needs a single value."""
    old, new, result = _images(tracker, node)
    is_square = node.filter_height == node.filter_width > 1
    changes: Changes = {}
    for axis in (axis for axis in tracker.stale_axes(node.x) if axis in _POOL_OPTIONS):
        name, stride = _POOL_OPTIONS[axis]
        window, size, bins = node.options[name], hint(old[axis - 1]), hint(result[axis - 1])
        uses = tracker.uses(node.output, axis, _keeps_size)
        doubt = f"its {name} of {window} may be fixed or"
        if bins == 1 and window >= size and (result == (1, 1) or not is_square):
            if not any(_needs_one(tracker, node, use) for use in uses):
                if window > size or window == 1:
                    continue
                tracker.require_follows(node, f"{doubt} the whole axis")
        elif _LARGEST_USUAL_WINDOW < window == node.options[stride] == size // bins:
            if not any(use.node.kind in RESIZES for use in uses):
                continue
            # Pyramid pooling has a fixed number of bins.
            tracker.require_follows(node, f"{doubt} make {bins} bins")
        else:
            continue
        changes |= dict.fromkeys((name, stride), new[axis - 1] // bins)
    return changes


def _keeps_size(use: Use) -> bool:
    assert use.read and use.read.axis is not None
    old, new = use.shape, use.node.output.shape
    return bool(new and new[use.read.axis] == old[use.axis] and use.node.kind not in RESHAPES)


def _needs_one(tracker: Tracker, pool: Node, use: Use) -> bool:
    node, window = use.node, max(pool.filter_height, pool.filter_width)
    if use.read and use.read.stride == 0:
        return True  # It is broadcast, as in squeeze-and-excitation.
    if pool.kind == "MAX_POOL_2D" and window <= _LARGEST_USUAL_WINDOW:
        return False  # Many networks halve their image until one pixel is left.
    if node.kind in RESIZES:  # Image pooling, unless the resize just undoes the stride.
        return window > _LARGEST_USUAL_WINDOW and pool.stride_h == pool.stride_w == 1
    if node.kind == "FULLY_CONNECTED":
        return not node.keep_num_dims
    if node.kind == "SQUEEZE":
        return True
    if node.kind not in RESHAPES or node.output.rank not in (1, 2):
        return False
    feeds_dense = all(user.kind == "FULLY_CONNECTED" for user in node.output.users)
    takes_any = node.kind == "RESHAPE" and stated_shape(node)[-1] == -1
    return not (takes_any and tracker.runs_unchanged) or (feeds_dense and not node.output.is_output)


def _joined_sizes(tracker: Tracker, node: Node) -> list[Dim | None]:
    """The height and width that the result needs for the tensors that it meets."""
    result = shape_of(tracker.former[node].output, 4)
    growths = {axis: tracker.required_growth(node.output, axis) for axis in (1, 2)}
    return [None if growth is None else result[axis] + growth for axis, growth in growths.items()]


def resize(tracker: Tracker, node: Node) -> Changes:
    """It fits what it meets. Otherwise it may return to an earlier size, by a whole factor."""
    if not node.size.is_constant:
        return {}
    joined = _joined_sizes(tracker, node)
    if None in joined:
        tracker.wait()
        own = _unjoined_size(tracker, node, [size is not None for size in joined])
        joined = [own[i] if size is None else size for i, size in enumerate(joined)]
    return {"size": joined} if joined != entries(node.size) else {}


def _unjoined_size(tracker: Tracker, node: Node, is_joined: list[bool]) -> Shape:
    old, new, result = _images(tracker, node)
    earlier = tracker.images.get(result, set())
    is_open = any(axis in (1, 2) and not is_joined[axis - 1] for axis in tracker.stale_axes(node.x))
    if not is_open and (any(is_joined) or earlier <= {result}):
        return result
    scaled = tuple(
        size if not isinstance(was, int) else (2 * size * now + was) // (2 * was)
        for size, was, now in zip(result, old, new, strict=True)
    )
    is_whole = is_static(old) and all(n % was == 0 for n, was in zip(result, old, strict=True))
    readings = earlier | ({scaled} if is_whole and old != (1, 1) else set())
    if is_static(old) and all(was % n == 0 for n, was in zip(result, old, strict=True)):
        sizes = zip(result, old, new, strict=True)
        readings.add(tuple(now // (was // n) for n, was, now in sizes))
    if _is_raw_image(tracker.former[node]):
        if not is_whole:
            return result  # It fits any image to the network.
    elif earlier and len(readings) == 1:
        return min(readings)
    tracker.require_follows(node, f"{shown(node, 'size')} may be fixed or follow the image")
    return scaled if is_open or len(earlier) != 1 else min(earlier)


def _is_raw_image(resize: Node) -> bool:
    return all(node.op.elementwise or node.op.moves_data for node in upstream([resize.x]))


def transpose_conv(tracker: Tracker, node: Node) -> Changes:
    """Its result grows by the stride. With a stride, a few sizes fit, and what it meets decides."""
    stated = entries(node.shape)
    if not node.shape.is_constant and stated[1:] != entries(tracker.former[node].shape)[1:]:
        return {}
    (old, new, result), strides = _images(tracker, node), (node.stride_h, node.stride_w)
    if not (is_static(old) and is_static(result)):
        return {}
    spans = shape_of(node.filter, 4)[1:3]

    def fits(image: Shape, operand: Shape) -> bool:
        axes = zip(image, spans, strides, strict=True)
        return tuple(window_count(*axis, node.padding) for axis in axes) == operand

    grown = tuple(result[i] + (new[i] - old[i]) * strides[i] for i in (0, 1))
    joined = _joined_sizes(tracker, node)
    image = tuple(grown[i] if size is None else size for i, size in enumerate(joined))
    doubt = f"{shown(node, 'shape')} may be fixed, or follow the stride or an earlier size"
    if None in joined and max(strides) > 1:
        tracker.wait()
        earlier = {each for each in tracker.images.get(result, ()) if fits(each, new)} - {grown}
        if earlier and joined == [None, None] and node.padding == Padding.SAME:
            if len(earlier) == 1 and _has_input_of(tracker.former[node], result):
                image = min(earlier)  # The network returns to the size of its image.
            else:
                tracker.require_follows(node, doubt)
    if (image, new) != (result, old) and not (fits(result, old) and fits(image, new)):
        tracker.require_follows(node, doubt)
    shape = [shape_of(node.x)[0] if 0 in tracker.stale_axes(node.x) else stated[0], *image]
    return {"shape": [*shape, stated[3]]} if shape != stated[:3] else {}


def _has_input_of(node: Node, image: Shape) -> bool:
    assert node.graph
    return any((value.shape or ())[1:3] == image for value in node.graph.inputs)
