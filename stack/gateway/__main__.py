import os

from stack import standin
from stack.gateway.api import Gateway
from stack.gateway.server import Stripe
from stack.gateway.store import Store


def main() -> None:
    parser = standin.command_line("stack.gateway", "A stand-in for Stripe.")
    options = parser.parse_args()
    if not (api_key := os.environ.get("STRIPE_API_KEY")):
        parser.error("set STRIPE_API_KEY to the key that clients must present")
    standin.serve(Stripe(Gateway(Store(options.data)), api_key), options)


if __name__ == "__main__":
    main()
