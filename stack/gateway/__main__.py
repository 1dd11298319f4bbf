import argparse
import os
from contextlib import suppress
from pathlib import Path

from stack.gateway.api import Gateway
from stack.gateway.server import Server
from stack.gateway.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stack.gateway", description="A stand-in for Stripe.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True, help="0 picks a free one")
    parser.add_argument("--data", type=Path, required=True, help="the SQLite file, made if it is missing")
    options = parser.parse_args()
    if not (api_key := os.environ.get("STRIPE_API_KEY")):
        parser.error("set STRIPE_API_KEY to the key that clients must present")

    with Server((options.host, options.port), Gateway(Store(options.data)), api_key) as server:
        print(f"Listening on http://{options.host}:{server.server_port}", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
