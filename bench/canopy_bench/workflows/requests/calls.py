"""A Python call gets its keywords from its command's request."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from canopy_bench.core.errors import InputError, as_input_errors, did_you_mean
from canopy_bench.core.progress import showing_messages
from canopy_bench.workflows.requests.base import Request

Function = TypeVar("Function", bound=Callable[..., Any])


def python_call(command: str, request: type[Request]) -> Callable[[Function], Function]:
    """Makes a function's `**options` those of a request, in its signature and its docstring, and refuses any other.

    The function then shows messages and raises errors as its command does.
    """
    options = {name: one for name, one in request.options.items() if one.only_in != "shell" and not one.positional}

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = {name: one for name, one in signature.parameters.items() if one.kind != one.VAR_KEYWORD}
        for name, option in options.items():
            keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            parameters.setdefault(name, keyword.replace(annotation=option.annotation))

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            if unknown := min(keywords.keys() - parameters.keys(), default=None):
                raise InputError(
                    f"{function.__name__} has no option '{unknown}'.{did_you_mean(unknown, parameters)} "
                    f"It takes: {', '.join(name for name in parameters if name != 'self')}."
                )
            with as_input_errors(command), showing_messages(bool(keywords.get("quiet"))):
                return function(*arguments, **keywords)

        vars(call)["__signature__"] = signature.replace(parameters=list(parameters.values()))
        described = "".join(f"\n    {name}: {option.description}" for name, option in options.items())
        call.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:{described}"
        return cast(Function, call)

    return decorate
