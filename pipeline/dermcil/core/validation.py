"""Constrained types for settings, and their validation."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from dermcil.core.errors import UserError

type Count = Annotated[int, Field(ge=1)]
type PositiveNumber = Annotated[FiniteFloat, Field(gt=0)]
type NonNegativeNumber = Annotated[FiniteFloat, Field(ge=0)]


def validate_value(name: str, value: object, annotation: Any) -> None:
    """Check a value against a type and its pydantic constraints, without coercing it.

    Args:
        name: Name of the setting, for the error message.
        value: Value to check. A NumPy scalar counts as the matching Python scalar.
        annotation: Expected type, such as `Count` or `PositiveNumber | None`.

    Raises:
        UserError: If `value` does not match `annotation`.
    """
    value = value.item() if isinstance(value, np.generic) else value
    try:
        TypeAdapter(annotation).validate_python(value, strict=True)
    except ValidationError as error:
        expected = error.errors()[0]["msg"].removeprefix("Input should be ")
        raise UserError(f"{name} must be {expected}, got {value!r}.") from None
