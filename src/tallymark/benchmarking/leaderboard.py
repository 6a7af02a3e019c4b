"""A benchmark as text, and as a chart of quality against cost."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import pairwise
from typing import Any

from tallymark.benchmarking.standings import Difference
from tallymark.core.values import percent, rounded
from tallymark.reports.text import dollars, interval_text, one_line, table

Rows = Mapping[str, Mapping[str, Any]]

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 460, 20, 320


def leaderboard_text(rows: Rows, ranked: Sequence[str], differences: Sequence[Difference]) -> str:
    """Return the models, best first, and whether each is really ahead of the next."""
    cells = []
    for name in dict.fromkeys([*ranked, *rows]):
        row = rows[name]
        low, high = row.get("pass_rate_low"), row.get("pass_rate_high")
        forms: dict[str, Any] = {
            "score": lambda value: rounded(value, 2),
            "pass_rate": percent,
            "error_rate": percent,
            "latency_ms": "{:,.0f} ms".format,
            "cost": dollars,
        }
        shown = ["-" if row.get(key) is None else form(row[key]) for key, form in forms.items()]
        interval = interval_text(None if low is None or high is None else (low, high))
        cells.append([name, *shown[:2], interval, *shown[2:]])
    lines = [
        table(["model", "score", "pass rate", "95% CI", "errors", "latency", "cost"], cells),
        "",
    ]
    neighbours, told = set(pairwise(ranked)), set[str]()
    for one in differences:
        # Neighbours may all be too close to tell apart, and the two ends not.
        if (one.ahead, one.behind) in neighbours or (one.is_real and one.ahead not in told):
            told |= {one.ahead} if one.is_real else set()
            verb = "is ahead of" if one.is_real else "cannot be told from"
            lines.append(
                f"{one_line(one.ahead)} {verb} {one_line(one.behind)}: {one.delta:+.3f}, "
                f"95% CI {one.interval[0]:+.3f} to {one.interval[1]:+.3f}"
            )
    if len(differences) > 1:
        lines.append(
            f"The verdicts allow for {len(differences)} pairs; each interval is for its own."
        )
    return "\n".join(lines).rstrip()


def chart(rows: Rows) -> str:
    """Return an SVG image with a point for each model that has a score and a known cost."""
    points = {n: r for n, r in rows.items() if None not in (r.get("score"), r.get("cost"))}
    most = max((row["cost"] for row in points.values()), default=0) or 1
    parts = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = _place(share, share)
        parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}M{x} {_TOP}V{_BOTTOM}" stroke="#ddd"/>')
        parts += [
            _label(_LEFT - 8, y + 4, f"{share:g}", "end"),
            _label(x, 338, f"${share * most:.3g}"),
        ]
    parts += [_label(260, 360, "cost of the run"), _label(2, 154, "score", "start")]
    for name, row in points.items():
        x, y = _place(row["cost"] / most, row["score"])
        parts.append(f'<circle cx="{x}" cy="{y}" r="5" fill="#2563eb"/>')
        parts.append(_label(x + 9, y + 4, one_line(name, 28), "start"))
    if missing := [name for name in rows if name not in points]:
        parts.append(
            _label(_LEFT, 384, one_line(f"No score or cost: {', '.join(missing)}", 90), "start")
        )
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 395" width="680" role="img" '
        'font-family="sans-serif" font-size="12"><title>Score against cost</title>'
        f'<rect width="680" height="395" fill="#fff"/>{"".join(parts)}</svg>\n'
    )


def _place(across: float, up: float) -> tuple[float, float]:
    return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(_BOTTOM - up * (_BOTTOM - _TOP), 1)


def _label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#222">{escape(text)}</text>'
