import subprocess
import sys

import pytest

from outbox.conf import databases


@pytest.mark.django_db(databases=databases())
def test_a_process_loads_avro_only_to_write_it_and_the_registry_client_only_to_read_it():
    script = """if True:
        import sys, django
        django.setup()
        loaded = lambda: print(sorted({"avro", "fastavro", "confluent_kafka.schema_registry"} & set(sys.modules)))
        loaded()
        from decimal import Decimal
        from contracts.inventory import ProductChanged
        from outbox import codecs
        print(codecs.encode(ProductChanged(sku="A", name="A", price=Decimal(1)), "inventory")[0])
        loaded()
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert output.splitlines() == ["[]", "application/avro", "['fastavro']"]
