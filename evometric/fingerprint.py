"""Fingerprints of code and values, which are equal between processes if their content is.

Functions are compared as they are loaded, and not by their source file: the file may be missing
(a notebook, a cluster's worker), edited since its import, or hold unrelated code such as a config.
"""

import copyreg
import dis
import hashlib
import inspect
import json
import pickle
import random
import sys
import threading
from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property, partial, partialmethod, singledispatchmethod
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_MAX_LISTED_ARRAY_SIZE = 100_000  # A larger array is described by the hash of its bytes.
_Scalar = str | int | float | None
# Code that uses one of these can read a variable whose name it does not contain.
_DYNAMIC_LOOKUPS = {"getattr", "vars", "globals", "eval", "__dict__"}
# Instances of these cannot be pickled, or have no value that could affect a result.
_STATELESS_TYPES = (
    type(threading.Lock()),
    type(threading.RLock()),
    type(vars(ABC)["_abc_impl"]),
    MemberDescriptorType,
)
# Each process seeds the global generators differently. scipy's distributions refer to numpy's.
_GLOBAL_GENERATORS = [getattr(func, "__self__", None) for func in (random.choice, np.random.choice)]


def compute_fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(describe_value(value)).encode()).hexdigest()


def describe_value(value: Any) -> Any:
    """Return a JSON-compatible description of `value` and of the user code and data that it uses.

    An edit to any of them changes the description. Comments, line numbers and the rest of the
    file are ignored. A library's functions and classes are described by name.
    """
    describer = _Describer()
    describer.include_package(value)
    return describer.describe(value)


class _Describer:
    def __init__(self) -> None:
        self._plugin_packages: set[str] = set()
        # The index of each visited object by its id. The reference keeps the id from being reused.
        self._visited: dict[int, tuple[int, Any]] = {}
        self._container_stack: list[int] = []

    def include_package(self, plugin: Any) -> None:
        """Treat the package of `plugin` as the user's, even if it is installed like a library."""
        module_name = getattr(getattr(plugin, "func", plugin), "__module__", None) or ""
        self._plugin_packages.add(module_name.partition(".")[0])

    def describe(self, value: Any, names: Sequence[str] = ()) -> Any:
        """`names` are the attributes that the calling code may read, if `value` is a module."""
        if isinstance(value, _Scalar):
            return value
        if _is_small_array(value):
            return value.tolist()
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, set | frozenset):
            return sorted(
                repr(item) if isinstance(item, _Scalar) else compute_fingerprint(item)
                for item in value
            )
        if type(value) in (list, tuple, dict):
            return self._describe_container(value)
        if isinstance(value, partial | partialmethod):
            return self.describe([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, cached_property | singledispatchmethod):
            return self.describe(value.func)
        if inspect.ismodule(value):
            return self._describe_module(value, names)
        if id(value) in self._visited:
            return self._visited[id(value)][0]
        self._visited[id(value)] = len(self._visited), value
        return self._describe_object(value)

    def _describe_container(self, container: Any) -> Any:
        if id(container) in self._container_stack:  # A circular reference.
            return self._container_stack.index(id(container))
        self._container_stack.append(id(container))
        items = container.items() if isinstance(container, dict) else container
        description = [self.describe(item) for item in list(items)]
        self._container_stack.pop()
        return description

    def _describe_module(self, module: ModuleType, names: Sequence[str]) -> Any:
        if not self._is_user_module(module.__name__):
            return []
        used_names = [name for name in names if name in vars(module)]
        if used_names and _DYNAMIC_LOOKUPS.isdisjoint(names):
            other_names = [name for name in names if name not in used_names]
            return [self.describe(vars(module)[name], other_names) for name in used_names]
        if id(module) in self._visited:
            return self._visited[id(module)][0]
        self._visited[id(module)] = len(self._visited), module
        return self.describe(_get_variables(vars(module)))

    def _describe_object(self, value: Any) -> Any:
        cls: Any = type(value)
        if isinstance(value, _STATELESS_TYPES) or _is_global_generator(value):
            return cls.__name__
        if inspect.isfunction(value) and self._is_user_module(value.__module__):
            return self._describe_function(value)
        if inspect.isclass(value) and self._is_user_module(value.__module__):
            members = {k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"}
            return self.describe([members, value.__bases__])
        is_estimator = hasattr(cls, "get_params")  # Its fields omit its fitted attributes.
        if is_dataclass(value) and cls.__module__.startswith("evometric.") and not is_estimator:
            state = {f.name: getattr(value, f.name) for f in fields(value) if f.compare}
            for member in state.values():  # `value` may be an adapter that wraps a plug-in.
                self.include_package(member)
            return self.describe([cls, state])
        is_user_instance = self._is_user_module(cls.__module__)
        if not is_user_instance:
            if hasattr(value, "__wrapped__"):  # Unwrap a decorator, such as `functools.cache`.
                return self.describe(value.__wrapped__)
            if inspect.isroutine(value) or inspect.isclass(value):
                return self._describe_library_code(value)
        # A custom `__getstate__` may omit attributes or add a version number, so it is bypassed.
        uses_attributes = is_user_instance or cls.__module__.startswith("sklearn.")
        if cls is SimpleNamespace or (uses_attributes and cls.__new__ is object.__new__):
            return self.describe([cls, object.__getstate__(value) or {}])
        return self._describe_pickled_state(value)

    def _describe_library_code(self, value: Any) -> Any:
        name = getattr(value, "__name__", "")
        instance = getattr(value, "__self__", None)
        if not (instance is None or inspect.ismodule(instance) or _is_global_generator(instance)):
            return [name, self.describe(instance)]
        if inspect.isfunction(value) and value.__closure__:
            return [name, self.describe(_get_closure_values(value))]
        return name

    def _describe_pickled_state(self, value: Any) -> Any:
        """Describe an object by the values from which pickle would reconstruct it."""
        reducer = copyreg.dispatch_table.get(type(value))
        try:
            reduce_value = reducer(value) if reducer else value.__reduce_ex__(4)
        except (TypeError, NotImplementedError, RuntimeError, pickle.PicklingError):
            if isinstance(value, Mapping):
                return self.describe(dict(value))
            # The default repr has the object's address, so it matches in this process only.
            return repr(value)
        if isinstance(reduce_value, str):  # The name of a global.
            return reduce_value
        # The fourth and fifth items are iterators over a list's and a dictionary's content.
        return self.describe(
            [*reduce_value[:3], *(list(items or ()) for items in reduce_value[3:5])]
        )

    def _describe_function(self, function: FunctionType) -> Any:
        instructions = list(_get_instructions(function.__code__))
        referenced_names = [op.argval for op in instructions if op.opcode in dis.hasname]
        used_values = _get_closure_values(function)
        for index, op in enumerate(instructions):
            if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                used_values.append(function.__globals__.get(op.argval))
            elif op.opname == "IMPORT_NAME":
                import_level, from_list = (
                    load_instruction.argval for load_instruction in instructions[index - 2 : index]
                )
                with suppress(ImportError):
                    module = __import__(
                        op.argval, function.__globals__, {}, from_list, import_level
                    )
                    used_values.append(module)
        if not {"globals", "eval"}.isdisjoint(referenced_names):
            used_values.append(_get_variables(function.__globals__))
        if attributes := _get_variables(vars(function)):
            used_values.append(attributes)
        defaults = self.describe([function.__defaults__, function.__kwdefaults__])
        dependencies = [self.describe(value, referenced_names) for value in used_values]
        return [self._describe_code(function.__code__), defaults, dependencies]

    def _describe_code(self, code: CodeType) -> Any:
        constants = [
            self._describe_code(constant) if inspect.iscode(constant) else self.describe(constant)
            for constant in code.co_consts
        ]
        return [code.co_code.hex(), code.co_names, constants]

    def _is_user_module(self, module_name: str | None) -> bool:
        package = (module_name or "").partition(".")[0]
        if package in ("evometric", "sklearn", "deap") or package in sys.stdlib_module_names:
            return False
        if package.startswith("_cython_"):  # Defines the type of Cython's functions.
            return False
        path_parts = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path_parts)
        return package in self._plugin_packages or not is_installed


def _is_global_generator(value: Any) -> bool:
    return any(value is generator for generator in _GLOBAL_GENERATORS)


def _is_small_array(value: Any) -> bool:
    """Return True for a numpy array or scalar whose `tolist` is short and JSON-compatible."""
    if not isinstance(value, np.ndarray | np.generic):
        return False
    return value.dtype.kind in "biufU" and value.size <= _MAX_LISTED_ARRAY_SIZE


def _get_variables(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if not name.startswith("__")}


def _get_closure_values(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is not assigned yet.
            values.append(cell.cell_contents)
    return values


def _get_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield a function's instructions, and those of the functions inside it."""
    yield from (op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from _get_instructions(constant)
