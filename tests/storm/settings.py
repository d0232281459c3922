"""What decides one storm."""

from dataclasses import dataclass

FAULTS = ("kills", "freezes", "cuts", "stalls")
# After the last fault, every run must end within this many leases.
LEASES_TO_END = 5


@dataclass(frozen=True)
class Settings:
    """The seed fixes the choice and the times of the faults. What each one hits also depends on the scheduler."""

    seed: int
    kills: int
    without: tuple[str, ...] = ()
    lease: float = 4
    pool_size: int = 10
    workers: int = 6
    runs_at_once: int = 12

    def faults(self, url):
        """SQLite has no network, and nothing can take its write lock from a frozen process."""
        possible = FAULTS[:1] if url.startswith("sqlite") else FAULTS
        return [fault for fault in possible if fault not in self.without]
