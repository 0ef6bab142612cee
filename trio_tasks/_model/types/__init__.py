"""Conversion between JSON and typed objects, and inspection of the types that an operation takes and returns."""
