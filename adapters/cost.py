"""What a map costs, in passes of one image through the model."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

# Limits far above real use, so that a slip of the keyboard is refused and does not fill the memory.
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Steps = Annotated[int, Field(ge=1, le=5_000)]
Grid = Annotated[int, Field(ge=2, le=128)]


@dataclass(frozen=True)
class Cost:
    forward: float = 0
    gradient: float = 0
    """Forward and back."""
    shared: bool = False
    """Whether it reads the probe's one pass, which is paid once for all who do."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.forward + other.forward, self.gradient + other.gradient, self.shared or other.shared)

    def __str__(self) -> str:
        counts = {"forward": self.forward, "gradient": self.gradient}
        parts = [f"{count:,.0f} {kind}" for kind, count in counts.items() if count]
        return " + ".join(["shared"] * self.shared + parts) or "none"


FREE, SHARED = Cost(), Cost(shared=True)
