import re

import pytest
from django.contrib.staticfiles import finders
from django.test import Client

pytestmark = pytest.mark.django_db(databases=["default", "orders"])


def test_the_right_password_and_a_csrf_token_open_the_shop_and_the_api_until_signing_out(django_user_model):
    django_user_model.objects.create_user("<b>ann</b>", password="right")
    browser = Client(enforce_csrf_checks=True)

    def post(path, **fields):
        return browser.post(path, {"csrfmiddlewaretoken": browser.cookies["csrftoken"].value, **fields}, follow=True)

    assert "Place order" not in browser.get("/").text
    assert "out of date" in browser.post("/", {"username": "<b>ann</b>", "password": "right"}, follow=True).text
    assert browser.get("/orders").status_code == 401
    assert "do not match" in post("/", username="<b>ann</b>", password="wrong").text
    assert browser.get("/orders").status_code == 401

    page = post("/", username="<b>ann</b>", password="right").text
    assert "Place order" in page
    assert "&lt;b&gt;ann" in page
    assert browser.get("/orders").status_code == 200
    assets = re.findall(r'<(?:link|script|img)[^>]*(?:src|href)="([^"]+)"', page)
    assert {bool(finders.find(asset.removeprefix("/static/"))) for asset in assets} == {True}

    assert "Place order" not in post("/sign-out").text
    assert browser.get("/orders").status_code == 401
