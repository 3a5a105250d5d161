"""The headline loads as an SVG bar chart."""

from html import escape

from bench.cases.headline import HEADLINE
from bench.loaders import FLOOR, OURS
from bench.results import Results

WIDTH, LABELS, LONGEST_BAR, BAR, GAP, TOP = 860, 280, 420, 15, 13, 52
COLOURS = {OURS: "#1f6fb2", FLOOR: "#d5d9de"}
PEER_COLOUR = "#e0913f"


def chart(results: Results) -> str:
    races = [(case, results.races[case.name]) for case in HEADLINE if case.name in results.races]
    groups = [
        (case.title, race.rows, {n: race.medians[n].seconds for n in names if n and n in race.medians})
        for case, race in races
        for names in [(race.fastest_peer, OURS, FLOOR)]
    ]
    longest = max((seconds for *_, bars in groups for seconds in bars.values()), default=1)
    heading = f"Seconds for a whole load on {results.server}: the fastest peer, ybload and the floor"
    parts, y = [_text(16, 28, heading, 'font-size="15" font-weight="bold"')], TOP
    for title, rows, bars in groups:
        parts.append(_text(LABELS - 10, y + 12, title, 'text-anchor="end" font-size="13"'))
        parts.append(_text(LABELS - 10, y + 27, f"{rows:,} rows", 'text-anchor="end" fill="#59636e"'))
        for number, (name, seconds) in enumerate(bars.items()):
            top, length = y + number * BAR, round(LONGEST_BAR * seconds / longest, 1)
            colour = COLOURS.get(name, PEER_COLOUR)
            parts.append(
                f'<rect x="{LABELS}" y="{top}" width="{length}" height="{BAR - 2}" fill="{colour}"/>'
            )
            weight = 'font-weight="bold"' if name == OURS else ""
            parts.append(_text(LABELS + length + 6, top + 11, f"{seconds:.2f} {name}", weight))
        y += max(2, len(bars)) * BAR + GAP
    return "\n".join(
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" '
            'font-family="sans-serif" font-size="12" fill="#1f2328">',
            f"<title>{heading}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        )
    )


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(text)}</text>'
