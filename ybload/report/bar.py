"""The progress bar, drawn by rich as one line of text."""

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.text import Text

_WIDEST_BAR = 40


def bar_line(fraction: float | None, text: str) -> str:
    """A bar that is `fraction` full, or pulses if that is unknown, followed by `text`."""
    # A new console each time follows the window's size.
    console = Console()
    label = f" {text}" if fraction is None else f" {int(fraction * 100):3}%  {text}"
    # A line that reaches the last column wraps, and could not be erased.
    room = console.width - 1
    width = min(_WIDEST_BAR, room - len(label))
    line = Text()
    if width > 0:
        bar = ProgressBar(total=None if fraction is None else 1, completed=fraction or 0, width=width)
        line.append_tokens((segment.text, segment.style) for segment in console.render(bar))
        line.pad_right(width - line.cell_len)
    line.append(label)
    line.truncate(room)
    with console.capture() as capture:
        console.print(line, end="", soft_wrap=True)
    return capture.get()
