import pytest

from tests.orders.shop import stock


@pytest.fixture(autouse=True)
def _price_list(request):
    request.getfixturevalue("_django_db_helper")
    stock(KETTLE="24.99", PIN="0.10", LEAFLET="0.00")
