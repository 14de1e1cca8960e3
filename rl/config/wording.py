"""A setting's type in words, for messages."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from annotated_types import Ge, Gt, Le, Lt

_NOUNS: dict[Any, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    Callable: "a callable",
}
_BOUNDS = {Ge: ("ge", "of at least"), Gt: ("gt", "above"), Le: ("le", "of at most"), Lt: ("lt", "below")}


def describe(annotation: Any) -> str | None:
    """Such as "a number from 0 to 1, or None". A string in `Annotated` is used as it is. None if words are lacking."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        parts = [part for argument in arguments if (part := describe(argument))]
        return ", or ".join(parts) if len(parts) == len(arguments) else None
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is not Annotated:
        return _NOUNS.get(origin or annotation)
    inner, *notes = arguments
    if texts := [note for note in notes if isinstance(note, str)]:
        return texts[-1]
    if inner not in (int, float) or not all(type(note) in _BOUNDS for note in notes):
        return None
    bounds = {type(note): f"{getattr(note, _BOUNDS[type(note)][0]):g}" for note in notes}
    if bounds.keys() == {Ge, Le}:
        return f"{_NOUNS[inner]} from {bounds[Ge]} to {bounds[Le]}"
    return f"{_NOUNS[inner]} {' and '.join(f'{_BOUNDS[kind][1]} {limit}' for kind, limit in bounds.items())}"


def choices_of(annotation: Any) -> list[Any]:
    """The values of its `Literal`s."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Annotated):
        return [choice for argument in arguments for choice in choices_of(argument)]
    return list(arguments) if origin is Literal else []
