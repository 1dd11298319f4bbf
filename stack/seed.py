"""Creates the users whose credentials are in the stack's `env` file. Safe to repeat."""

import os

import django


def create_users() -> None:
    # Models can be imported only once Django is set up.
    from django.contrib.auth.models import User

    from operations import tokens

    def create(username: str, token: str, *, admin: bool = False) -> User:
        user, _ = User.objects.get_or_create(
            username=username,
            defaults={"email": f"{username}@example.com", "is_staff": admin, "is_superuser": admin, "password": "!"},
        )
        if not tokens.find(token):
            tokens.issue(user, token)
        return user

    customer = create(os.environ["CUSTOMER_USERNAME"], os.environ["CUSTOMER_TOKEN"])
    create("other-customer", os.environ["OTHER_CUSTOMER_TOKEN"])
    admin = create(os.environ["ADMIN_USERNAME"], os.environ["STAFF_TOKEN"], admin=True)
    for user, password in ((customer, os.environ["CUSTOMER_PASSWORD"]), (admin, os.environ["ADMIN_PASSWORD"])):
        # Setting even the same password again would sign the user out.
        if not (user.has_usable_password() and user.check_password(password)):
            user.set_password(password)
            user.save(update_fields=["password"])


if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    django.setup()
    create_users()
