"""Which values are secret, and hiding them."""
