"""Finds the rows of a base that are near some queries. It is written once for both devices."""
