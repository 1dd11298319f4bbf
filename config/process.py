import sys


def name() -> str:
    """What this process is, in the names that the local stack and Compose use."""
    if "config.asgi" in sys.modules or "config.asgi:application" in sys.argv:
        return "web"
    match sys.argv[1:]:
        case ["run_relay", *_]:
            return "relay"
        case ["run_consumer", consumer, *_]:
            return f"consumer-{consumer}"
        case arguments:
            return next((role for role in ("worker", "beat") if role in arguments), "command")
