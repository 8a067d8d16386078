"""`@call`, which makes one generator a blocking method of `Client` and a coroutine of `AsyncClient`."""

from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from driftband.client.connection import Steps

P = ParamSpec("P")
T = TypeVar("T")
ClassT = TypeVar("ClassT", bound=type)


class call(Generic[P, T]):
    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self.steps = steps

    if TYPE_CHECKING:  # At run time, `with_calls` has put ordinary methods in its place.

        @overload
        def __get__(self, client: AbstractContextManager[Any], owner: type) -> Callable[P, T]: ...
        @overload
        def __get__(
            self, client: AbstractAsyncContextManager[Any], owner: type
        ) -> Callable[P, Coroutine[Any, Any, T]]: ...
        def __get__(self, client: Any, owner: type) -> Any: ...


def with_calls(method_for: Callable[[Callable[..., Steps[Any]]], Callable[..., Any]]) -> Callable[[ClassT], ClassT]:
    """A class decorator that gives a client a method for each `@call` of its base class."""

    def decorate(client: ClassT) -> ClassT:
        for name, member in vars(client.__base__).items():
            if isinstance(member, call):
                setattr(client, name, wraps(member.steps)(method_for(member.steps)))
        return client

    return decorate
