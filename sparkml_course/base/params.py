"""A Param is declared once, as a class attribute.

Its check, its getter and setter, its keyword in the constructor and in `setParams`, and its entry
in the class's docstring all follow from that declaration.
"""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, unwrap
from typing import Any, Self, dataclass_transform

from pyspark.ml import Estimator, Transformer
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param, Params

from sparkml_course.base import param_help
from sparkml_course.base.foreign_params import advice_for
from sparkml_course.engine.frames.columns import suggestion
from sparkml_course.errors import InputError


class TypedParam[T](Param[T]):
    """A typed Param has a default and a check, and its values have the type `T`.

    As in PySpark, `stage.maxIter` is the Param itself, and `stage.getMaxIter()` is its value.
    """

    def __init__(self, default: Any, check: Callable[[Any], Any], doc: str) -> None:
        super().__init__(Params._dummy(), "", doc, self._convert)
        self.default, self.check = default, check

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, stage: Any, owner: type | None = None) -> Self:
        return self if stage is None else vars(stage)[self.name]

    def __set__(self, stage: Any, value: T) -> None:
        if not isinstance(value, Param):
            raise AttributeError(f"Use set{_capitalized(self.name)}(...) to change {self.name}.")
        vars(stage)[self.name] = value

    def _convert(self, value: Any) -> Any:
        try:
            return self.check(value)
        except ValueError as error:
            raise InputError(f"{self.name}={value!r}: {error}.") from None


def declare(*, default: Any, check: Callable[[Any], Any], doc: str) -> Any:
    """Declare a Param, as in `k: TypedParam[int] = declare(default=5, check=..., doc=...)`.

    `check` returns the value to store, or raises a ValueError that says what it accepts. A default
    of None leaves the Param undefined until it is set.
    """
    return TypedParam(default, check, doc)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(declare,))
class DeclaredParams(Params):
    """This is the base of every class that declares Params.

    A subclass gets a getter and a setter for each Param. A stage also gets signatures and a
    Parameters section. A method that is written by hand is never replaced.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        is_stage = not {Estimator, Transformer, Evaluator}.isdisjoint(cls.__mro__)
        declared = param_help.declared_params(cls)
        for param, value_type in declared:
            if isinstance(param, TypedParam):
                _add_accessors(cls, param, value_type, is_stage)
        if is_stage and declared:
            cls.__doc__ = param_help.with_parameters_section(cls.__doc__ or "", declared)
            signature = param_help.keyword_signature(declared)
            _add_forwarder(cls, "__init__", signature)
            _add_forwarder(cls, "setParams", signature.replace(return_annotation=Self))

    def __init__(self, **values: Any) -> None:
        """Create the stage with these Params. The class's docstring describes each one."""
        super().__init__()
        defaults = {p.name: p.default for p in self.params if isinstance(p, TypedParam)}
        self._setDefault(**{name: value for name, value in defaults.items() if value is not None})
        self.setParams(**values)

    def setParams(self, **values: Any) -> Self:
        """Set the given Params, leave the others as they are, and return this stage.

        A value of None puts a Param back to its default.
        """
        return self._set(**values)

    def _set(self, **values: Any) -> Self:
        for name, value in values.items():
            if not isinstance(getattr(type(self), name, None), Param):
                known = [param.name for param in self.params]
                hint = advice_for(name, known) or suggestion(name, known)
                raise TypeError(f"{type(self).__name__} has no Param '{name}'. {hint}")
            # PySpark would store None unchecked, and the saved stage would then fail to load.
            if value is None:
                self.clear(self.getParam(name))
            else:
                super()._set(**{name: value})
        return self

    def _value[T](self, param: TypedParam[T]) -> T:
        """Return the value that was set, or else the default, or else None."""
        return self._paramMap.get(param, self._defaultParamMap.get(param))  # type: ignore[return-value]


def _capitalized(name: str) -> str:
    return name[0].upper() + name[1:]


def _attach(cls: type, name: str, method: Any, **attributes: Any) -> None:
    """Make a generated function a method of the class, named as if it had been written there."""
    method.__name__, method.__qualname__ = name, f"{cls.__qualname__}.{name}"
    for attribute, value in (attributes | {"__module__": cls.__module__}).items():
        setattr(method, attribute, value)
    setattr(cls, name, method)


def _add_forwarder(cls: Any, name: str, signature: Signature) -> None:
    """Give the class a method with this signature that passes its keywords to the inherited one."""
    generic = getattr(DeclaredParams, name)

    @wraps(generic)
    def forwarder(self: Any, **values: Any) -> Any:
        return getattr(super(cls, self), name)(**values)

    if unwrap(getattr(cls, name)) is generic:
        _attach(cls, name, forwarder, __signature__=signature)


def _add_accessors(cls: type, param: TypedParam[Any], value_type: Any, is_stage: bool) -> None:
    """Give the class the Param's getter and setter, unless it inherits suitable ones."""
    name = param.name

    def getter(self: DeclaredParams) -> Any:
        return self._value(getattr(self, name))

    def setter(self: DeclaredParams, value: Any) -> Any:
        return self._set(**{name: value})

    def add(verb: str, method: Any, summary: str, types: dict[str, Any]) -> None:
        inherited = getattr(cls, method_name := verb + _capitalized(name), None)
        # An accessor of an overridden declaration has the wrong docstring. Only a stage replaces
        # it, since a mixin's new accessor could hide another mixin's hand-written one.
        if inherited is None or (is_stage and getattr(inherited, "param", param) is not param):
            doc = f"{summary}\n\n{param_help.description(param)}"
            _attach(cls, method_name, method, __doc__=doc, __annotations__=types, param=param)

    add("get", getter, f"Return the value of `{name}`, or its default.", {"return": value_type})
    setter_types = {"value": value_type, "return": Self}
    add("set", setter, f"Set `{name}` and return this stage.", setter_types)
