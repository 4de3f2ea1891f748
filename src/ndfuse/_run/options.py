"""What the user has asked of this process's run."""


class Options:
    """
    Attributes:
        is_exact: Leave to NumPy whatever would be rounded differently.
        is_forced: Compile all that is reached, without waiting for it to be hot.
        is_checked: Run each region's first executions as Python too, and compare.
        included: The installed packages that count as the user's own.
    """

    def __init__(self) -> None:
        self.is_exact = self.is_forced = self.is_checked = False
        self.included: set[str] = set()


options = Options()
