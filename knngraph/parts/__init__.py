"""Builds in parts: for data larger than memory, for builds that resume, and for many workers."""
