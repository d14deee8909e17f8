"""Makes engines: from an ONNX model, or from a saved one."""

import numbers
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from tensorkiln import _accuracy, _native
from tensorkiln._engine import Engine
from tensorkiln._errors import InvalidArgumentError
from tensorkiln._sources import Source, to_path, to_source
from tensorkiln._timing_cache import TimingCache, native_cache

Precision: TypeAlias = Literal["fp32", "fp16", "bf16", "int8", "fp8"]
Shape: TypeAlias = Sequence[int]
Shapes: TypeAlias = Mapping[str, Shape | tuple[Shape, Shape, Shape]]
TacticSource: TypeAlias = Literal["cublas_lt", "cudnn"]

_TACTIC_SOURCES: tuple[TacticSource, ...] = ("cublas_lt", "cudnn")


def build(
    model: Source,
    target: str = "auto",
    precision: Precision = "fp32",
    shapes: Shapes | Sequence[Shapes] | None = None,
    *,
    allow_tf32: bool = True,
    float32_layers: Collection[str] = (),
    unquantized_layers: Collection[str] = (),
    calibration: Iterable[Mapping[str, Any]] = (),
    calibration_method: Literal["minmax", "entropy", "percentile"] = "minmax",
    calibration_percentile: float = 99.99,
    calibration_cache: str | os.PathLike[str] | None = None,
    tolerance: float | None = None,
    sparsity: Literal["disable", "enable", "force"] = "disable",
    cpu_threads: int = 0,
    tactic_sources: Collection[TacticSource] = _TACTIC_SOURCES,
    progress: Callable[[str, int, int], object] | None = None,
    optimization_level: int = 3,
    time_budget: float | None = None,
    timing_cache: TimingCache | None = None,
    allow_device_mismatch: bool = False,
    error_on_timing_cache_miss: bool = False,
    disk_cache: bool | str | os.PathLike[str] = True,
    refit: bool = False,
    workspace_limit: int | None = None,
    max_aux_streams: int | None = None,
) -> Engine:
    """Optimises an ONNX model and chooses its kernels by timing them.

    Args:
        model: The path of an ONNX file, or its contents.
        target: "cpu", "cuda", or "auto" for the GPU if there is a usable one. "cpu:avx2" caps the instruction
            set. "cuda:sm_86" compiles for a GPU that need not be there, and gives an engine to save.
        precision: The type in which activations and weights may be stored. Inputs and outputs keep the
            model's types. "int8" and "fp8" quantise products, with "fp16" for the rest, and need
            `calibration` or a `calibration_cache` unless the model has Q/DQ nodes.
        shapes: By input name, one shape or a (min, opt, max) range. A dynamic dimension with neither accepts
            any size and is tuned for a guess. A list of such dicts gives several optimisation profiles.
        allow_tf32: Lets tensor cores round float32 matrix operands to TF32.
        float32_layers: The names of nodes whose operands and results stay in float32.
        unquantized_layers: The names of nodes that "int8" and "fp8" leave in floats.
        calibration: Typical inputs for quantisation and for `tolerance`, as dicts of arrays by input name.
        calibration_method: How a tensor's range follows from its values.
        calibration_percentile: The share of the values, in percent, that "percentile" keeps in range.
        calibration_cache: A file of ranges in TensorRT's format, which is read if it exists and else written.
        tolerance: The accuracy budget: the most relative error that an output may have on `calibration`,
            against fp32. The layers that break it are found, raised and logged.
        sparsity: "enable" lets 2:4 sparse weights use sparse tensor cores. "force" prunes them first.
        cpu_threads: Threads of the CPU back end; 0 means one for each core.
        tactic_sources: The NVIDIA libraries whose kernels may compete with TensorKiln's own.
        progress: Called with (phase, done, total). An exception from it ends the build.
        optimization_level: 0 times nothing, 1 and 2 time the likeliest tactics, 3 all of them, and 4 and 5
            time them repeatedly.
        time_budget: Seconds after which nothing more is timed.
        timing_cache: Read and added to, in place of the timings on disk.
        allow_device_mismatch: Where `timing_cache` has no entry for this device, takes another's whose
            tactic is legal here.
        error_on_timing_cache_miss: Ends the build rather than time anything, or choose without timing.
        disk_cache: Whether timings and kernels are kept in the user's cache folder, or another folder.
        refit: Lets `Engine.refitted` replace the weights.
        workspace_limit: The most bytes of scratch memory for a layer, where it has a kernel that needs no
            more.
        max_aux_streams: The most streams, besides the caller's, in which a GPU runs independent branches.
    """
    given = shapes if isinstance(shapes, list | tuple) else [{} if shapes is None else shapes]
    profiles = [_to_profile(each) for each in given]
    _check_device_options(target, cpu_threads)
    _check_tuning_options(optimization_level, time_budget, disk_cache)
    if progress is not None and not callable(progress):
        raise InvalidArgumentError(f"progress must be a function or None, not {progress!r}")
    options = _native.BuildOptions()
    options.target = target
    _accuracy.set_precision(options, precision)
    options.allow_tf32 = bool(allow_tf32)
    options.set_raised_layers(
        _accuracy.to_layer_names("float32_layers", float32_layers),
        _accuracy.to_layer_names("unquantized_layers", unquantized_layers),
    )
    _accuracy.set_calibration_method(options, calibration_method, calibration_percentile)
    _accuracy.set_accuracy_options(options, calibration, tolerance)
    options.sparsity = _accuracy.to_choice("sparsity", _native.Sparsity, sparsity)
    options.cpu_threads = int(cpu_threads)
    options.set_tactic_sources(*_to_switches(tactic_sources))
    options.optimization_level = int(optimization_level)
    if time_budget is not None:
        options.time_budget = float(time_budget)
    if timing_cache is not None:
        options.timing_cache = native_cache(timing_cache)
    options.allow_device_mismatch = bool(allow_device_mismatch)
    options.error_on_timing_cache_miss = bool(error_on_timing_cache_miss)
    options.set_disk_cache(
        disk_cache is not False, None if isinstance(disk_cache, bool) else to_path(disk_cache)
    )
    options.refit = bool(refit)
    if workspace_limit is not None:
        options.workspace_limit = _to_limit("workspace_limit", workspace_limit, "bytes", bits=64)
    if max_aux_streams is not None:
        options.max_aux_streams = _to_limit("max_aux_streams", max_aux_streams, "streams", bits=31)
    source = to_source(model)
    if calibration_cache is not None:
        if precision not in _native.Quantization.__members__:
            raise InvalidArgumentError(
                f"a calibration_cache needs the precision 'int8' or 'fp8', not {precision!r}"
            )
        _accuracy.use_calibration_cache(
            options, calibration_cache, lambda: _native.calibrate(source, options, profiles, progress)
        )
    return Engine(_native.build(source, options, profiles, progress))


def load(
    engine: Source,
    target: str = "auto",
    *,
    cpu_threads: int = 0,
    tactic_sources: Collection[TacticSource] = _TACTIC_SOURCES,
) -> Engine:
    """Opens a saved engine, given its path or its contents. It need not have been built for `target`."""
    _check_device_options(target, cpu_threads)
    return Engine(_native.load(to_source(engine), target, int(cpu_threads), *_to_switches(tactic_sources)))


def _check_device_options(target: object, cpu_threads: object) -> None:
    if not isinstance(target, str) or not target.isprintable():
        raise InvalidArgumentError(f"target must be a name such as 'cpu' or 'cuda', not {target!r}")
    if not isinstance(cpu_threads, numbers.Integral) or not 0 <= int(cpu_threads) < 2**31:
        raise InvalidArgumentError(f"cpu_threads must be a number of threads or 0, not {cpu_threads!r}")


def _check_tuning_options(level: object, budget: object, disk_cache: object) -> None:
    if not isinstance(level, numbers.Integral) or not 0 <= int(level) <= 5:
        raise InvalidArgumentError(f"optimization_level must be 0 to 5, not {level!r}")
    if budget is not None and not isinstance(budget, numbers.Real):
        raise InvalidArgumentError(f"time_budget must be a number of seconds or None, not {budget!r}")
    if not isinstance(disk_cache, bool | str | os.PathLike) or disk_cache == "":
        raise InvalidArgumentError(f"disk_cache must be True, False or a folder, not {disk_cache!r}")


def _to_limit(name: str, limit: object, unit: str, bits: int) -> int:
    if not isinstance(limit, numbers.Integral) or not 0 <= int(limit) < 2**bits:
        raise InvalidArgumentError(f"{name} must be a number of {unit} or None, not {limit!r}")
    return int(limit)


def _to_switches(sources: object) -> tuple[bool, bool]:
    if not isinstance(sources, Collection) or any(name not in _TACTIC_SOURCES for name in sources):
        raise InvalidArgumentError(
            f"tactic_sources must be a list of any of 'cublas_lt' and 'cudnn', not {sources!r}"
        )
    names = set(sources)
    return "cublas_lt" in names, "cudnn" in names


def _to_profile(shapes: object) -> dict[str, tuple[Shape, Shape, Shape]]:
    if not isinstance(shapes, Mapping):
        raise InvalidArgumentError("shapes must be a dict by input name, or a list of such dicts")
    return {str(name): _to_range(name, shape) for name, shape in shapes.items()}


def _to_range(name: str, given: Any) -> tuple[Shape, Shape, Shape]:
    try:
        is_range = len(given) == 3 and hasattr(given[0], "__len__")
        low, middle, high = map(_to_shape, given if is_range else [given] * 3)
    except (TypeError, ValueError, KeyError):
        raise InvalidArgumentError(
            f"shapes[{name!r}] must be a shape such as (1, 3, 224, 224) or three as (min, opt, max), "
            f"not {given!r}"
        ) from None
    return low, middle, high


def _to_shape(sizes: Any) -> Shape:
    shape = [operator.index(size) for size in sizes]
    if any(abs(size) >= 2**63 for size in shape):
        raise ValueError(shape)
    return shape
