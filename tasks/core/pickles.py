"""Open the pickle in which a study keeps the classes and objects that it was given, without running code from it.

Such a pickle also holds the code of any class from a script or notebook. If the running program has that class, its own
is taken and the stored code is dropped. So a name that is not trusted is first replaced by a stand-in that does
nothing, and is refused only if the result still needs it.
"""

import inspect
import io
import pickle
from typing import Any

import torch

from diffopt.kernels.runtime.torch_internals import STORAGE_LOADER, TENSOR_BUILDERS

from . import trust
from .migrations import RENAMED_CLASSES
from .settings.classes import USUAL_KINDS, find_class

_SCRIPT = "__main__"
_DATA_BUILDERS = {
    "builtins.object",
    "builtins.range",
    "collections.OrderedDict",
    "functools.partial",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "torch.Size",
    "torch.device",
    *(f"torch.{name}" for name, each in vars(torch).items() if isinstance(each, torch.dtype)),
    *TENSOR_BUILDERS,
}


def unpickled(content: bytes) -> Any:
    """Call this within `trust.opening`. Trust in `__main__` lets the stored code run."""
    unpickler = _Unpickler(io.BytesIO(content))
    try:
        result = unpickler.load()
    except Exception as error:
        if unpickler.refusals:
            raise unpickler.refusals[0] from error
        raise
    _StandInFinder(io.BytesIO()).dump(result)
    return result


class _StandIn:
    """Takes whatever a pickle may do to a class, a function or an object."""

    refusal: trust.Untrusted

    def _ignore(self, *positional: Any, **named: Any) -> None:
        pass

    def __call__(self, *positional: Any) -> "_StandIn":
        return self

    __init__ = __setstate__ = __setitem__ = extend = _ignore


def _stand_in(refusal: trust.Untrusted) -> type:
    return type("StandIn", (_StandIn,), {"refusal": refusal})


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.refusals: list[trust.Untrusted] = []

    def find_class(self, module: str, name: str) -> Any:
        if renamed := RENAMED_CLASSES.get(f"{module}.{name}"):
            module, _, name = renamed.rpartition(".")
        path = f"{module}.{name}"
        if trust.is_trusted(_SCRIPT) or path in _DATA_BUILDERS:
            return super().find_class(module, name)
        if path in _SAFE_VERSIONS:
            return _SAFE_VERSIONS[path]
        try:
            if module.startswith("cloudpickle"):
                raise trust.Untrusted("the stored code of a script or notebook", _SCRIPT)
            return find_class(path)
        except trust.Untrusted as refusal:
            self.refusals.append(refusal)
            return _stand_in(refusal)


def _running_class(metaclass: Any, name: str, bases: tuple[type, ...], members: dict[str, str], *_: Any) -> type:
    """The newest class of this program that has the stored one's name, module and base."""
    kind: type
    for kind in reversed(type.__subclasses__(bases[0])):
        is_harmless = kind.__module__ == _SCRIPT or issubclass(kind, USUAL_KINDS)
        if is_harmless and (kind.__name__, kind.__module__) == (name, members["__module__"]):
            return kind
    return _stand_in(trust.Untrusted(f"the stored code of the class {name}", _SCRIPT))


_SAFE_VERSIONS: dict[str, Any] = {
    "cloudpickle.cloudpickle._make_skeleton_class": _running_class,
    "cloudpickle.cloudpickle._class_setstate": lambda kind, state: kind,
    STORAGE_LOADER: lambda content: torch.load(io.BytesIO(content), "cpu", weights_only=True),
}


class _StandInFinder(pickle.Pickler):
    """Pickling visits all that an object holds."""

    def persistent_id(self, value: Any) -> int | None:
        if issubclass(value if inspect.isclass(value) else type(value), _StandIn):
            raise value.refusal
        return id(value) if inspect.isclass(value) or inspect.isroutine(value) else None
