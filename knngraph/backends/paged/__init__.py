"""The hot operations for vectors that are not all in memory."""
