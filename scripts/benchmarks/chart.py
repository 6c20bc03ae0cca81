"""Bar charts as SVG."""

import math
from collections.abc import Mapping


def draw_bars(title: str, values: Mapping[str, float], unit: str) -> str:
    """One bar for each value, on a logarithmic axis that starts at a power of ten."""
    low = math.floor(math.log10(min(values.values())))
    high = math.ceil(math.log10(max(values.values())))
    left, width, top, step = 90, 440, 44, 28
    bottom = top + step * len(values)

    def x_of(value: float) -> float:
        return left + width * (math.log10(value) - low) / (high - low)

    parts = [f'<text x="12" y="24" font-weight="bold">{title} ({unit}, logarithmic)</text>']
    for power in range(low, high + 1):
        x = x_of(10**power)
        parts.append(f'<path d="M{x:.0f} {top - 4}V{bottom}" stroke="#ddd"/>')
        parts.append(
            f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle">{10**power:,}</text>'
        )
    for row, (name, value) in enumerate(values.items()):
        y, end = top + step * row, x_of(value)
        colour = "#1f6feb" if name == "launch" else "#9aa4af"
        parts.append(f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{name}</text>')
        parts.append(
            f'<rect x="{left}" y="{y}" width="{end - left:.0f}" height="18" fill="{colour}"/>'
        )
        parts.append(f'<text x="{end + 6:.0f}" y="{y + 14}">{value:,.1f}</text>')
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="600" height="{bottom + 28}" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
