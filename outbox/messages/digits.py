from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Digits:
    """The size of an exact decimal: `Annotated[Decimal, Digits(precision=5, scale=2)]` holds up to 999.99."""

    precision: int
    scale: int

    def __post_init__(self) -> None:
        if self.precision < 1 or not 0 <= self.scale <= self.precision:
            raise ValueError(f"{self} needs at least one digit, and a scale from 0 to its precision.")
