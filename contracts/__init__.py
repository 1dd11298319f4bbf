"""The messages that services exchange: one module for each service that sends them."""
