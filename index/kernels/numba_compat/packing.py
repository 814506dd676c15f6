"""Pass a named tuple of arrays to a kernel as one pointer. Unboxing every array would cost more than a request."""

import functools
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from item2vec.index.kernels.numba_compat.cache import compute_digest

T = TypeVar("T")

PACKED_OVERHEAD_BYTES = 4096  # an upper estimate for one packed struct and its Python objects
WORD_BYTES = 8


class _PackedType(types.Type):
    """The Numba type of a packed named tuple. Kernels read its fields as attributes."""

    def __init__(self, fields: Any) -> None:
        self.fields = fields
        super().__init__(f"Packed{compute_digest(fields.fields, str(fields))}")  # short: every symbol contains it


register_model(_PackedType)(models.OpaqueModel)
_get_packed_type = functools.cache(_PackedType)


def _encode_words(value: Any) -> bytes:
    """Encode `value` as 8-byte words. An array becomes Numba's array struct, without reference counting."""
    if isinstance(value, tuple):
        return b"".join(map(_encode_words, value))
    if isinstance(value, _PackedStruct):
        return _encode_words(value.address)
    if isinstance(value, np.ndarray):
        record = [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
        return np.array(record, np.int64).tobytes()
    return np.array(value).tobytes().ljust(WORD_BYTES, b"\0")


def _count_words(numba_type: Any) -> int:
    """Return the encoded size. An array has meminfo, parent, size, itemsize and data, then shape and strides."""
    if isinstance(numba_type, types.BaseTuple):
        return sum(map(_count_words, numba_type))
    return 5 + 2 * numba_type.ndim if isinstance(numba_type, types.Array) else 1


def _load_value(context: Any, builder: Any, numba_type: Any, pointer: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        members = [_load_member(context, builder, numba_type, pointer, index) for index in range(len(numba_type))]
        return context.make_tuple(builder, numba_type, members)
    return context.unpack_value(
        builder, numba_type, builder.bitcast(pointer, context.get_data_type(numba_type).as_pointer())
    )


def _load_member(context: Any, builder: Any, numba_type: Any, pointer: Any, index: int) -> Any:
    offset = WORD_BYTES * sum(map(_count_words, numba_type.types[:index]))
    return _load_value(context, builder, numba_type[index], builder.gep(pointer, [cgutils.intp_t(offset)]))


@infer_getattr
class _PackedFields(AttributeTemplate):
    key = _PackedType

    def generic_resolve(self, numba_type: Any, name: str) -> Any:
        return dict(zip(numba_type.fields.fields, numba_type.fields.types, strict=True)).get(name)


@lower_getattr_generic(_PackedType)
def _load_field(context: Any, builder: Any, numba_type: Any, pointer: Any, name: str) -> Any:
    return _load_member(context, builder, numba_type.fields, pointer, numba_type.fields.fields.index(name))


@unbox(_PackedType)
def _unbox_packed(_: Any, packed: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(packed, "address")
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(pointer)


class _PackedStruct:
    def __init__(self, fields: Any) -> None:
        self._fields, self._memory = fields, np.frombuffer(_encode_words(fields), np.int64)  # keeps the arrays alive
        self._numba_type_, self.address = _get_packed_type(numba.typeof(fields)), self._memory.ctypes.data


def pack_struct(fields: T) -> T:
    """Pack a named tuple. Only kernels can read the result, and they must not return its arrays."""
    return cast(T, _PackedStruct(fields))
