"""What an engine reports about itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. `dtype` is NumPy's name of the type, and -1 in `shape` is a dynamic dimension.

    An input accepts the sizes from `min` to `max` (-1 for no limit) and was tuned for `opt`. An output is
    never larger than `max`.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


@dataclass(frozen=True)
class LayerTensor:
    """A tensor that a layer reads or writes, as it is stored. -1 in `shape` is a dynamic dimension.

    `description` has the formulas of those too, as in "float16[batch,56,56,64]".
    """

    dtype: str
    shape: tuple[int, ...]
    description: str

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class LayerInfo:
    """One step of an engine: usually one kernel that stands for several nodes of the model.

    `precision` is the type of a product's weights. `float32_reason` says why it reads or writes float32 where
    the engine's precision would allow less, and `unquantized_reason` why a quantised engine has it in floats.
    `unfused_reason` and `unchained_reason` say why it does not share a kernel with the layer before it.
    """

    name: str
    kind: str
    tactic: str
    source_nodes: tuple[str, ...]
    inputs: tuple[LayerTensor, ...]
    outputs: tuple[LayerTensor, ...]
    precision: str
    float32_reason: str
    unquantized_reason: str
    unfused_reason: str
    unchained_reason: str


@dataclass(frozen=True)
class LayerTime:
    name: str
    milliseconds: float


@dataclass(frozen=True)
class MemoryUse:
    """Bytes of device memory. Activations and scratch are for one run at the tuned shapes."""

    weights: int
    activations: int
    scratch: int
