import os

from stack import standin
from stack.gateway.api import Gateway
from stack.gateway.server import Stripe
from stack.gateway.store import Store
from stack.gateway.webhooks import Endpoint


def main() -> None:
    parser = standin.command_line("stack.gateway", "A stand-in for Stripe.")
    parser.add_argument("--webhooks", metavar="URL", help="where to send events, signed with STRIPE_WEBHOOK_SECRET")
    options = parser.parse_args()
    if not (api_key := os.environ.get("STRIPE_API_KEY")):
        parser.error("set STRIPE_API_KEY to the key that clients must present")
    secret = os.environ.get("STRIPE_WEBHOOK_SECRET", "")
    webhooks = Endpoint(options.webhooks, secret) if options.webhooks else None
    standin.serve(Stripe(Gateway(Store(options.data), webhooks), api_key), options)


if __name__ == "__main__":
    main()
