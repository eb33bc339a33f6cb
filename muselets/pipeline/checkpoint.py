"""Saving a fitted model as tensors and primitives, so that loading it never runs code.

One of our estimators is stored as its class name, its parameters and its fitted attributes. A part from
another package is stored by its import path: a LightningModule with its hyperparameters and state dict, an
estimator with its attributes, and anything else through skops. Only trusted packages are imported.
"""

import dataclasses
import importlib
import importlib.metadata
import io
import os
import pickle
import zipfile
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

import muselets
from muselets.errors import MuseletsError, NotFiniteError
from muselets.files import atomic, working_folder_importable
from muselets.pipeline.encoder import Encoder
from muselets.pipeline.network import is_lightning_module
from muselets.pipeline.typicality import Calibration, Typicality
from muselets.words.occurrences import Runs
from muselets.words.style.tokeniser import format_1_settings
from muselets.words.vocabulary import Vocabulary

FORMAT = "muselets model"
FORMAT_VERSION = 2
_INTERNAL = {kind.__name__: kind for kind in (Calibration, Encoder, Pipeline, Runs, Typicality, Vocabulary)}
_STORAGES = {"Double": "<f8", "Float": "<f4", "Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1"}
_STORAGES |= {"Byte": "u1", "Bool": "?"}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted `MusicModel`, or a scikit-learn Pipeline, to a new file, whole or not at all."""
    import torch

    path = Path(path)
    if path.exists():
        raise MuseletsError(f"{path}: a checkpoint is never overwritten; choose another name")
    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError):
        raise MuseletsError("Only a fitted model can be saved") from None
    version = importlib.metadata.version("muselets")
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "muselets_version": version}
    content = io.BytesIO()  # torch reports a full disk as a corrupt stream; a plain write names the cause
    torch.save(header | {"model": _stored(model)}, content)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(content.getbuffer())
        file.flush()
        os.fsync(file.fileno())


def load(path: str | os.PathLike[str], accelerator: str = "auto", trust: Collection[str] = ()) -> Any:
    """Read a checkpoint, on any machine.

    `accelerator` replaces the one that it was fitted with. `trust` names the packages that it may import
    parts from; importing a package runs its code.
    """
    content = _content(Path(path).expanduser())
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise MuseletsError(f"{path}: not a finished muselets checkpoint")
    if content.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise MuseletsError(
            f"{path}: written by a newer muselets (checkpoint format {content.get('format_version')}; "
            f"this one reads up to format {FORMAT_VERSION}). Upgrade muselets"
        )
    trusted = {trust} if isinstance(trust, str) else set(trust)
    try:
        if needed := sorted(_packages(content["model"]) - trusted):
            raise MuseletsError(
                f"it holds parts from the package {' and '.join(needed)}, and importing them runs that code. "
                f"If you trust it and the checkpoint, add trust=[{','.join(sorted({*needed, *trusted}))}]"
            )
        with working_folder_importable() if trusted else nullcontext():
            return _Reader(content["format_version"], accelerator).restored(content["model"])
    except (MuseletsError, ImportError) as error:
        raise MuseletsError(f"{path}: {error}") from error
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise MuseletsError(f"{path}: damaged, or from a newer muselets ({error})") from error


def _content(path: Path) -> Any:
    if not path.is_file():
        raise MuseletsError(f"{path}: {'not a checkpoint file' if path.exists() else 'no such checkpoint'}")
    try:
        with zipfile.ZipFile(path) as archive:
            # torch does not check its own checksums, and never compresses.
            if any(entry.compress_type for entry in archive.infolist()) or archive.testzip():
                raise zipfile.BadZipFile
            with suppress(_NeedsTorchError):
                return _ArrayUnpickler(archive).load()
        import torch

        return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # a foreign file can fail in any way
        raise MuseletsError(f"{path}: cut short, damaged, or not a muselets checkpoint") from error


class _NeedsTorchError(Exception):
    pass


class _ArrayUnpickler(pickle.Unpickler):
    """Reads torch's file with NumPy arrays for its tensors, since importing torch takes most of a second.

    It imports nothing that the file names. A rarer kind of tensor is left to torch's own safe loader.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._folder = archive, archive.namelist()[0].partition("/")[0]
        if archive.read(f"{self._folder}/byteorder") != b"little":
            raise _NeedsTorchError
        super().__init__(io.BytesIO(archive.read(f"{self._folder}/data.pkl")))

    def find_class(self, module: str, name: str) -> Any:
        def array(storage: np.ndarray, offset: int, shape: Any, strides: Any, *_: object) -> np.ndarray:
            size = storage.itemsize  # NumPy checks that the array lies within its buffer
            return np.ndarray(shape, storage.dtype, storage, offset * size, [size * each for each in strides])

        if module == "torch" and (kind := name.removesuffix("Storage")) in _STORAGES:
            return kind
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return array
        if (module, name) == ("collections", "OrderedDict"):  # a tensor's hooks, of which it has none
            return lambda: None
        raise _NeedsTorchError

    def persistent_load(self, record: Any) -> np.ndarray:
        _, kind, key, *_ = record
        return np.frombuffer(bytearray(self._archive.read(f"{self._folder}/data/{key}")), _STORAGES[kind])


def _stored(value: Any) -> Any:
    """Primitives and lists stand for themselves, and tensors for arrays; the rest are dicts with a `type`."""
    import torch

    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | range):
        return [_stored(item) for item in value]
    if type(value) is tuple:
        return {"type": "tuple", "items": _stored(list(value))}
    if type(value) is dict and all(isinstance(key, str | int | np.integer) for key in value):
        return {"type": "dict", "items": {_stored(key): _stored(item) for key, item in value.items()}}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(value.copy(order="K"))
    if isinstance(value, np.ndarray) and all(isinstance(item, str) for item in value.flat):
        return {"type": "texts", "items": _stored(value.tolist())}
    if isinstance(value, torch.Tensor):
        return {"type": "tensor", "items": value.detach().cpu()}
    if isinstance(value, sparse.csr_array):
        arrays = [value.data, value.indices, value.indptr]
        return {"type": "csr", "items": _stored(arrays), "shape": _stored(list(value.shape))}
    return _stored_object(value)


def _stored_object(value: Any) -> dict[str, Any]:
    kind = type(value)
    if _own_class(kind.__name__) is kind:
        if dataclasses.is_dataclass(value):
            parameters = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        else:
            parameters = value.get_params(deep=False)
        if parameters.get("trainer"):  # callbacks and the like are of no use to a fitted model
            plain = {
                k: v for k, v in parameters["trainer"].items() if isinstance(v, bool | int | float | str)
            }
            parameters["trainer"] = plain
        fitted = {key: item for key, item in vars(value).items() if _is_fitted_name(key)}
        for key, item in (parameters if dataclasses.is_dataclass(value) else fitted).items():
            if not _is_finite(item):
                raise NotFiniteError(f"A value in {kind.__name__}.{key}")
        state = {"parameters": _stored(parameters), "fitted": _stored(fitted)}
        return {"type": "object", "class": kind.__name__, **state}
    place = {"module": kind.__module__, "class": kind.__qualname__}
    if "<locals>" in kind.__qualname__ or "<" in getattr(value, "__qualname__", ""):
        name = getattr(value, "__qualname__", kind.__qualname__)
        raise MuseletsError(
            f"A checkpoint cannot hold {name}: define it by name, at the top level of a module"
        )
    if is_lightning_module(value):
        state = {"parameters": dict(value.hparams), "weights": dict(value.state_dict())}
        if not _is_finite(list(value.parameters())):
            raise NotFiniteError(f"A weight of {kind.__name__}")
        return {"type": "network", **place, "state": _stored(state)}
    if isinstance(value, BaseEstimator) and not kind.__module__.startswith(("sklearn.", "muselets.")):
        return {"type": "estimator", **place, "state": _stored(dict(vars(value)))}
    from skops import io as skops

    try:
        return {"type": "skops", "items": _stored(np.frombuffer(skops.dumps(value), np.uint8))}
    except Exception as error:  # skops passes on whatever the object raises
        raise MuseletsError(f"A checkpoint cannot hold this {kind.__name__}: {error}") from error


def _is_finite(value: Any) -> bool:
    import torch

    if isinstance(value, dict | list | tuple):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    if isinstance(value, torch.Tensor):
        return bool(value.isfinite().all())
    numbers = value.data if isinstance(value, sparse.csr_array) else value
    is_float = isinstance(numbers, float | np.floating | np.ndarray) and np.result_type(numbers).kind == "f"
    return not is_float or bool(np.isfinite(numbers).all())


def _packages(value: Any) -> set[str]:
    """The packages that restoring `value` would import from, found without importing any."""
    match value:
        case list():
            return set().union(*map(_packages, value))
        case {"type": "dict"}:
            return _packages(list(value["items"].values()))
        case {"type": "skops"}:
            return {name.partition(".")[0] for name in _skops_types(value) if not _is_own_type(name)}
        case {"type": "network" | "estimator"}:
            return {value["module"].partition(".")[0]} | _packages(value["state"])
        case dict():
            return _packages(list(value.values()))
    return set()


def _skops_types(value: dict[str, Any]) -> list[str]:
    """Those beyond skops's own list of harmless ones, which has most of scikit-learn."""
    from skops import io as skops

    return skops.get_untrusted_types(data=np.asarray(value["items"]).tobytes())


@dataclasses.dataclass(frozen=True)
class _Reader:
    """Rebuilds what `_stored` made, once its packages are known to be trusted."""

    format_version: int
    accelerator: str

    def restored(self, value: Any) -> Any:
        match value:
            case list():
                return [self.restored(item) for item in value]
            case {"type": "tuple"}:
                return tuple(self.restored(value["items"]))
            case {"type": "dict"}:
                return {key: self.restored(item) for key, item in value["items"].items()}
            case {"type": "texts"}:
                return np.array(value["items"], str)
            case {"type": "tensor"}:
                import torch

                return torch.as_tensor(value["items"])
            case {"type": "csr"}:
                matrix = sparse.csr_array(tuple(self.restored(value["items"])), shape=tuple(value["shape"]))
                matrix.check_format()
                return matrix
            case {"type": "skops"}:
                from skops import io as skops

                return skops.loads(np.asarray(value["items"]).tobytes(), trusted=_skops_types(value))
            case {"type": "network" | "estimator"}:
                return self._outside_part(value, self.restored(value["state"]))
            case dict():
                parameters, fitted = self.restored([value["parameters"], value["fitted"]])
                return self._own_part(value["class"], parameters, fitted)
        return value.numpy() if hasattr(value, "numpy") else value

    def _own_part(self, name: str, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
        if (kind := _own_class(name)) is None:
            raise ValueError(f"unknown part {name!r}")
        if self.format_version == 1:
            _upgrade_format_1(name, parameters, fitted)
        if "accelerator" in parameters:
            parameters["accelerator"] = self.accelerator
        part = kind(**parameters)
        vars(part).update({key: item for key, item in fitted.items() if _is_fitted_name(key)})
        return part

    def _outside_part(self, value: Mapping[str, Any], state: dict[str, Any]) -> Any:
        import torch

        kind = reduce(getattr, value["class"].split("."), importlib.import_module(value["module"]))
        # A trusted module also has what it imported from elsewhere, which is not thereby trusted.
        base = torch.nn.Module if value["type"] == "network" else BaseEstimator
        if not (isinstance(kind, type) and issubclass(kind, base) and kind.__module__ == value["module"]):
            raise ValueError(f"{value['module']} defines no such part as {value['class']!r}")
        if value["type"] == "network":
            with torch.random.fork_rng(devices=[]):
                module = kind(**state["parameters"])
            module.load_state_dict(state["weights"])
            return module.eval()
        part = object.__new__(kind)
        vars(part).update(state)
        return part


def _upgrade_format_1(name: str, parameters: dict[str, Any], fitted: dict[str, Any]) -> None:
    if name == "KeyLDA":
        parameters["change_cost"] = None
    if name == "TfIdf":
        weights = parameters["view_weights"] or [1] * (int(fitted["views_"].max()) + 1)
        fitted |= {"view_weights_": np.array(weights, float), "n_features_in_": len(fitted["idf_"])}
    if name == "StyleWords":
        parameters |= format_1_settings(parameters["leave_out"]) | {"balance": False}


def _own_class(name: str) -> Any:
    public = getattr(muselets, name) if name in dir(muselets) else None
    return public if isinstance(public, type) and issubclass(public, BaseEstimator) else _INTERNAL.get(name)


def _is_own_type(path: str) -> bool:
    module, _, name = path.rpartition(".")
    return getattr(_own_class(name), "__module__", None) == module


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
