import os
from urllib.parse import unquote, urlsplit

from stack import standin
from stack.registry.api import Api
from stack.registry.store import Store

DESCRIPTION = """A stand-in for Confluent's Schema Registry.
If SCHEMA_REGISTRY_URL holds a user and a password, clients must present them."""


def main() -> None:
    options = standin.command_line("stack.registry", DESCRIPTION).parse_args()
    user_info, _, _ = urlsplit(os.environ.get("SCHEMA_REGISTRY_URL", "")).netloc.rpartition("@")
    standin.serve(Api(Store(options.data), unquote(user_info)), options)


if __name__ == "__main__":
    main()
