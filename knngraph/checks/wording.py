"""A helper for the audit's messages."""

import numpy as np


def counted(count: int | np.integer, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
