"""The sizes of TFLite Micro's own records, which it also takes from the arena."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

KERNEL_STATES = Path(__file__).with_name("kernel_states.json")
"""For each kernel, the bytes of its parsed options and its fixed state: in a 32-bit build with
CMSIS-NN, and in the 64-bit wheel. `benchmarks/fit_costs.py` measures them."""
_KERNEL_STATE: dict[str, list[int]] = json.loads(KERNEL_STATES.read_bytes())
_UNKNOWN_KERNEL_STATE = 128


class Records(NamedTuple):
    pointer: int
    fixed: int
    """The allocators and the planner, with what aligning the tail can lose."""
    subgraph: int
    node: int
    tensor: int
    port: int
    """An input or output has a full TfLiteTensor. Its quantization comes on top."""
    resource_variable: int
    allocation_info: int
    """What the planner holds for each tensor and scratch buffer while the model loads."""
    states: Mapping[str, int]

    def kernel_state(self, kind: str) -> int:
        """Options of a byte or two are padded where the next kernel's need whole words."""
        return -(-self.states.get(kind, _UNKNOWN_KERNEL_STATE) // 4) * 4


RECORDS_32_BIT = Records(
    pointer=4, fixed=160, subgraph=8, node=32, tensor=12, port=32, resource_variable=24,
    allocation_info=24, states={kind: sizes[0] for kind, sizes in _KERNEL_STATE.items()},
)  # fmt: skip
RECORDS_64_BIT = Records(
    pointer=8, fixed=480, subgraph=24, node=64, tensor=24, port=64, resource_variable=40,
    allocation_info=32, states={kind: sizes[1] for kind, sizes in _KERNEL_STATE.items()},
)  # fmt: skip
