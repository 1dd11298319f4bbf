"""A durable stand-in for the part of Stripe's API that Orderbox calls. For development and tests only."""
