"""`./dev chaos`: breaks a stack of its own under load, then audits it. See `docs/chaos.md`."""
