"""The base class of aggregates, the built-in ones and the user's alike."""

from typing import Any, ClassVar, Literal, NamedTuple

from ..errors import DefinitionError, caller
from ..expressions import Flattening, Form
from ..fields import signature_of
from .operands import Call, Getter, Name, Operand, getter

Removal = Literal["never", "oldest", "any"]
"""Which of a window's items can leave while others stay."""


class Inline(NamedTuple):
    """Source that saves a call in the usual case. `{a}` is the aggregate and `{v}` the value.

    An aggregate that has it keeps the number of its values in `count`.
    """

    usual: str
    add: str
    remove: str
    value: str


class Aggregate:
    """A running summary of one window. Subclass it, and use it as `MyAggregate.of("field")`.

    It gets the values of each item that enters, and the same values again as that item leaves. It
    never sees an item with a value that is None or NaN. Its attributes are saved in snapshots.
    """

    __slots__ = ()

    replayed: ClassVar[bool] = False
    """Set it if adding the window's values to a new instance gives the same state. That is then
    how it is restored, so a large state is not written whole in each snapshot."""

    _small: ClassVar[bool] = False  # so saving it beats keeping items only to replay them
    _sparse: ClassVar[bool] = False  # `add` says whether the value is needed for a replay
    _numbered: ClassVar[bool] = False  # `add` and `remove` also get the item's serial number
    _numeric: ClassVar[bool] = False
    _order: ClassVar[Literal["none", "newest", "all"]] = "all"  # what to add again for a late item
    _inlines: ClassVar[tuple[Inline, Inline] | None] = None  # for ints, and for floats

    def add(self, *values: Any, **unused: Any) -> Any:
        raise NotImplementedError

    def remove(self, *values: Any, **unused: Any) -> Any:
        """Leave it out if the aggregate is only for windows that end all at once, or never."""
        raise NotImplementedError

    def value(self) -> Any:
        raise NotImplementedError

    def _take_back(self, added: list[tuple[Any, ...]]) -> None:
        """Undo the last calls of `add`, which are about to be made again in another order."""
        for arguments in added:
            self.remove(*arguments)

    @classmethod
    def of(cls, *inputs: Getter, **options: Any) -> Aggregation:
        """`inputs` are read from each item, for `add`. `options` are for `__init__`."""
        operands = tuple(getter(f"{cls.__name__}.of", each) for each in inputs)
        try:
            signature_of(cls).bind(**options)
        except TypeError as error:
            raise DefinitionError(f"{caller()}: {cls.__name__}.of(): {error}") from None
        return Aggregation(cls, operands, options)

    @classmethod
    def _variant(cls, removal: Removal) -> type[Aggregate]:
        """The class that does the job best in such a window."""
        return cls


class Aggregation(Operand, frozen=True):
    """An aggregate together with what it reads: an argument of `Stream.aggregate`."""

    cls: type[Aggregate]
    inputs: tuple[Name | Call, ...]
    options: dict[str, Any]

    def _form(self, flat: Flattening) -> Form:
        flat.constants.append(self.options)
        return (self.cls, *[each._form(flat) for each in self.inputs])
