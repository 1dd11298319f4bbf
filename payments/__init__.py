"""Moves money at the gateway towards what each order needs."""
