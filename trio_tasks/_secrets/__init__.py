"""Deciding which values in a request are secret.

The class that hides them, `Mask`, is in ``_model``, because the values there (such as outcomes) mask themselves.
"""
