"""The record of how a fit ran."""

from dataclasses import dataclass

from gpupca.storage.classes import stored


@stored("Plan")
@dataclass(frozen=True)
class Plan:
    """How a fit ran: an estimator's `plan_`."""

    backend: str
    solver: str
    arithmetic: str
    passes: int  # over the data
    state_bytes: int  # the solver's own memory, beside the block buffers
    reason: str

    def __str__(self) -> str:
        passes = "1 pass" if self.passes == 1 else f"{self.passes} passes"
        return (
            f"{self.solver} on {self.backend}, {self.arithmetic}, {passes}, "
            f"{self.state_bytes / 1e6:,.1f} MB of state: {self.reason}"
        )
