"""The project that the library's own tests run in. It has the `outbox` app, Django's admin, and nothing of the shop."""
