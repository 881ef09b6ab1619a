"""The color themes of charts."""

from typing import NamedTuple

from proftools.errors import OptionError


class Theme(NamedTuple):
    """The colors of a chart. `primary` is for self costs and decreases, `secondary` for totals."""

    background: str
    foreground: str
    muted: str
    grid: str
    primary: str
    secondary: str
    increase: str
    other_series: str
    series: tuple[str, ...]
    """The Okabe-Ito palette, which is safe for color blindness, and one color of Paul Tol's."""


_SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#e3d534", "#882255")
_DARK_SERIES = ("#2f86c6", *_SERIES[1:4], "#9bd5f7", _SERIES[5], "#f0e442", "#a8436f")
THEMES = frozendict(
    {
        "light": Theme(
            background="#ffffff",
            foreground="#1c2128",
            muted="#59636e",
            grid="#e4e7eb",
            primary="#0072b2",
            secondary="#b9d9ec",
            increase="#d55e00",
            other_series="#d5d9de",
            series=_SERIES,
        ),
        "dark": Theme(
            background="#15181d",
            foreground="#e9edf2",
            muted="#a3adb8",
            grid="#2c323a",
            primary="#56b4e9",
            secondary="#2a4c63",
            increase="#f08a3c",
            other_series="#454c56",
            series=_DARK_SERIES,
        ),
    }
)


def get_theme(name: str) -> Theme:
    """Return the theme called `name`, or raise OptionError."""
    if name not in THEMES:
        raise OptionError("theme", f"must be one of {', '.join(THEMES)}, got {name!r}")
    return THEMES[name]
