from decimal import Decimal
from typing import Annotated

from outbox.avro import Digits

# Far more than `MAX_AMOUNT`, because a limit can be raised later and a field's precision cannot.
Money = Annotated[Decimal, Digits(precision=18, scale=2)]
