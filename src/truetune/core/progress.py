"""How long jobs tell the outside what they are doing."""


class Progress:
    """Ignores every report. The command passes a subclass that draws a bar."""

    def update(self, task: str, done: float, total: float, detail: str = "") -> None:
        """`done` of `total` steps of `task` are finished."""

    def announce(self, message: str) -> None:
        """Something that the user should know now, such as a long wait."""
