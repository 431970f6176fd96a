"""Writes measurements as Markdown and as a chart."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

FONT = 'font-family="sans-serif" font-size="12"'


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def number(value: float) -> str:
    """Three significant figures, or all the whole digits."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(max(value, 0.1))))}f}"


def replace_section(page: Path, name: str, text: str) -> None:
    """Puts `text` between the page's two <!-- name --> lines."""
    mark = f"<!-- {name} -->"
    page.write_text(re.sub(f"{mark}.*?{mark}", lambda _: f"{mark}\n{text}\n{mark}", page.read_text(), flags=re.S))


def chart(title: str, groups: dict[str, dict[str, float]]) -> str:
    """Bars from 1 on a logarithmic scale, so that a loss points left."""
    names, left, octave, pitch = 240, 300, 70, 16
    height = pitch * sum(len(ratios) + 1 for ratios in groups.values()) + 50
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="850" height="{height}" {FONT}>']
    parts.append('<rect width="100%" height="100%" fill="#fff"/>')
    parts.append(f'<text x="{left}" y="16">{title}</text>')
    for power in range(8):
        x = left + power * octave
        parts.append(f'<path d="M{x} 24V{height - 22}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{height - 8}" text-anchor="middle" fill="#555">{2**power}</text>')
    tops = count(28, pitch)
    for heading, ratios in groups.items():
        parts.append(f'<text x="{names}" y="{next(tops) + 10}" text-anchor="end" font-weight="bold">{heading}</text>')
        for name, ratio in sorted(ratios.items(), key=lambda item: -item[1]):
            y, length = next(tops), octave * math.log2(ratio)
            colour = "#2a6fb0" if ratio >= 1 else "#c0392b"
            parts.append(f'<text x="{names}" y="{y + 10}" text-anchor="end">{name}</text>')
            parts.append(
                f'<rect x="{left + min(length, 0):.0f}" y="{y}" width="{abs(length):.0f}" height="12" fill="{colour}"/>'
            )
            parts.append(f'<text x="{left + max(length, 0) + 4:.0f}" y="{y + 10}">{ratio:.2f}</text>')
    return "\n".join([*parts, "</svg>\n"])
