"""How a long job tells its caller what it is doing. Only the command line prints."""

import logging


class Progress:
    """Ignores every event. The command line overrides these methods to draw bars."""

    def stage(self, name: str, total: int | None = None) -> None:
        """A stage begins, ending the one before. `total` counts its steps, where known."""

    def advance(self, steps: int) -> None:
        """The current stage has done `steps` more steps."""

    def notice(self, message: str) -> None:
        """Something the user should know that is not a failure."""


class LoggedProgress(Progress):
    """What the library's functions use."""

    def notice(self, message: str) -> None:
        logging.getLogger("knngraph").info(message)
