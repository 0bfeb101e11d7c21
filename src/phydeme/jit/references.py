"""Named tuples that kernels pass by reference.

Numba would flatten a named tuple of arrays into hundreds of arguments at each call, which costs more compile
time than the kernels' own code. So a kernel receives a pointer to the tuple, and reads fields through it.
"""

from typing import Any, TypeVar

import numpy as np
from numba import typeof
from numba.core import cgutils, types
from numba.core.imputils import lower_cast, lower_getattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

NamedTupleValue = TypeVar("NamedTupleValue")


class TupleReference(types.Type):
    def __init__(self, tuple_type: Any):
        self.tuple_type = tuple_type
        super().__init__(f"Reference({tuple_type})")

    @property
    def key(self) -> Any:
        return self.tuple_type

    def can_convert_from(self, typing_context: Any, other: Any) -> Conversion | None:
        return Conversion.safe if other == self.tuple_type else None


def get_parameter_type(argument_type: Any) -> Any:
    """The type that a kernel is compiled for. Constants and narrow integers need no variant of their own."""
    if isinstance(argument_type, types.BaseNamedTuple):
        return TupleReference(argument_type)
    if isinstance(argument_type, types.Integer) and argument_type.bitwidth < 64:
        return types.int64
    return types.unliteral(argument_type)


@register_model(TupleReference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: TupleReference):
        pointer_type = manager.lookup(reference.tuple_type).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer_type)


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = TupleReference

    def generic_resolve(self, reference: TupleReference, name: str) -> Any:
        field_type = dict(zip(reference.tuple_type.fields, reference.tuple_type, strict=True)).get(name)
        return TupleReference(field_type) if isinstance(field_type, types.BaseNamedTuple) else field_type


@lower_getattr_generic(TupleReference)
def _load_field(context: Any, builder: Any, reference: TupleReference, pointer: Any, name: str) -> Any:
    field_index = reference.tuple_type.fields.index(name)
    field_pointer = cgutils.gep_inbounds(builder, pointer, 0, field_index)
    is_nested = isinstance(reference.tuple_type[field_index], types.BaseNamedTuple)
    return field_pointer if is_nested else builder.load(field_pointer)


@lower_cast(types.BaseNamedTuple, TupleReference)
def _copy_to_stack(context: Any, builder: Any, source_type: Any, target_type: Any, value: Any) -> Any:
    return cgutils.alloca_once_value(builder, value)


@intrinsic
def make_reference(_: Any, named_tuple: Any) -> Any:
    """Copy a named tuple to the stack once, where each call that takes it would copy it again.

    The reference is valid until this call is reached again, or the kernel returns.
    """
    reference = TupleReference(named_tuple)
    return reference(reference), lambda context, builder, signature, arguments: arguments[0]


class PinnedTuple:
    """A named tuple in Numba's memory layout, which Python can pass to kernels by its `address`.

    Its fields must be arrays, records, 64-bit numbers, or named tuples of those.
    """

    def __init__(self, named_tuple: Any):
        self.named_tuple = named_tuple  # keeps the arrays alive
        self._numba_type_ = TupleReference(typeof(named_tuple))
        self._words = np.array(_encode_words(named_tuple), np.int64)
        self.address: int = self._words.ctypes.data

    def __reduce__(self) -> Any:
        return PinnedTuple, (self.named_tuple,)  # a copy must point to the copied arrays


def _encode_words(value: Any) -> list[int]:
    if isinstance(value, tuple):
        return [word for field in value for word in _encode_words(field)]
    if isinstance(value, np.ndarray):  # two null pointers for reference counting come first
        return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    if isinstance(value, np.void):
        return [np.frombuffer(value.data, np.uint8).ctypes.data]
    return [int(np.array(value).view(np.int64))]


@unbox(TupleReference)
def _unbox_pinned_tuple(reference: TupleReference, pinned_tuple: Any, unboxer: Any) -> NativeValue:
    address = unboxer.pyapi.object_getattr_string(pinned_tuple, "address")
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(unboxer.builder.bitcast(pointer, unboxer.context.get_value_type(reference)))
