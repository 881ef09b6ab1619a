"""The exceptions that proftools raises. Each message names the cause and the next step."""


class ProftoolsError(Exception):
    """The base class of every error that proftools raises deliberately."""


class InputError(ProftoolsError):
    """An input is missing, corrupt or over a limit."""


class NotAProfileError(InputError):
    """An input is not in a format that proftools reads."""


class UnsupportedFormatError(NotAProfileError):
    """An input is a profile in a format that proftools recognizes but does not read."""


class OutputError(ProftoolsError):
    """An output could not be rendered or written."""


class UnsupportedError(ProftoolsError):
    """The profile or the machine lacks something that the request requires."""


class NoMatchError(ProftoolsError):
    """A filter or a function name matched nothing."""


class UsageError(ProftoolsError, ValueError):
    """An option is unknown, has an invalid value, or conflicts with another."""


class OptionError(UsageError):
    """The keyword `option` is invalid. A command names the option's flag instead.

    `OptionError("font_size", "must be greater than 0, got -1")` reads as one sentence.
    """

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(option, problem)
        self.option = option
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.option} {self.problem}"


def make_open_error(path: str, error: OSError) -> InputError:
    """Return the error for an input at `path` that could not be opened."""
    return InputError(f"cannot open {path}: {error.strerror}; check the path")
