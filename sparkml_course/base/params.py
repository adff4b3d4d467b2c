"""A Param is declared once; the keyword constructor, getter, setter, checks and types follow."""

from collections.abc import Callable
from typing import Any, Self, dataclass_transform

from pyspark.ml.param import Param, Params

from sparkml_course.engine.frames.columns import suggestion
from sparkml_course.errors import InputError


class TypedParam[T](Param[T]):
    """A Param with a default and a check. As in PySpark, the attribute is the Param itself."""

    def __init__(self, default: Any, check: Callable[[Any], Any], doc: str) -> None:
        super().__init__(Params._dummy(), "", doc, self._convert)
        self.default, self._check = default, check

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, stage: Any, owner: type | None = None) -> Self:
        return self if stage is None else vars(stage)[self.name]

    def __set__(self, stage: Any, value: T) -> None:
        if not isinstance(value, Param):
            raise AttributeError(f"Use set{_capitalised(self.name)}(...) to change {self.name}.")
        vars(stage)[self.name] = value

    def _convert(self, value: Any) -> Any:
        try:
            return self._check(value)
        except ValueError as error:
            raise InputError(f"{self.name}={value!r}: {error}.") from None


def declare(*, default: Any, check: Callable[[Any], Any], doc: str) -> Any:
    """A default of None leaves the Param undefined until it is set."""
    return TypedParam(default, check, doc)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(declare,))
class DeclaredParams(Params):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, declared in list(vars(cls).items()):
            if isinstance(declared, TypedParam):
                for accessor in _accessors(name, declared.doc):
                    if not hasattr(cls, accessor.__name__):
                        setattr(cls, accessor.__name__, accessor)

    def __init__(self, **values: Any) -> None:
        super().__init__()
        defaults = {p.name: p.default for p in self.params if isinstance(p, TypedParam)}
        self._setDefault(**{name: value for name, value in defaults.items() if value is not None})
        self.setParams(**values)

    def setParams(self, **values: Any) -> Self:
        """Set several Params by name; None clears one."""
        return self._set(**values)

    def _set(self, **values: Any) -> Self:
        for name, value in values.items():
            if not isinstance(getattr(type(self), name, None), Param):
                hint = suggestion(name, [param.name for param in self.params])
                raise TypeError(f"{type(self).__name__} has no Param '{name}'. {hint}")
            if value is None:
                self.clear(self.getParam(name))
            else:
                super()._set(**{name: value})
        return self

    def _value[T](self, param: TypedParam[T]) -> T:
        """The value set, or the default, or None."""
        return self._paramMap.get(param, self._defaultParamMap.get(param))  # type: ignore[return-value]


def _capitalised(name: str) -> str:
    return name[0].upper() + name[1:]


def _accessors(name: str, doc: str) -> list[Callable[..., Any]]:
    def getter(self: DeclaredParams) -> Any:
        return self._value(getattr(self, name))

    def setter(self: DeclaredParams, value: Any) -> DeclaredParams:
        return self._set(**{name: value})

    getter.__name__, setter.__name__ = f"get{_capitalised(name)}", f"set{_capitalised(name)}"
    getter.__doc__ = setter.__doc__ = doc
    return [getter, setter]
