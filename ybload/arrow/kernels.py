"""Arrow's compute functions without `pyarrow.compute`.

Importing that module takes 40 ms, a tenth of a small load, and methods such as `Array.cast`, `take` and
`is_valid` import it too. Code that most loads run calls the same functions through here.
"""

from typing import Any

import pyarrow as pa
from pyarrow import _compute


def call(name: str, *arguments: Any, **options: Any) -> pa.Array:
    function = _compute.get_function(name)
    chosen = getattr(_compute, function._doc.options_class)(**options) if options else None
    return function.call(list(arguments), chosen)


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return _compute.call_function("cast", [array], _compute.CastOptions.safe(kind))
