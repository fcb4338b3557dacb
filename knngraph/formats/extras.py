"""Optional libraries, imported only when a file needs them."""

import importlib
from typing import Any

from knngraph.errors import InputError


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this format needs {module}, which is missing ({error}). "
            f"Install it with: pip install 'knngraph[{extra}]'"
        ) from error
