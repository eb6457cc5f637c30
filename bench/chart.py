#!/usr/bin/env python3
"""Draw Ogham's speed relative to the faster peer, query by query, from `bench.py --json`."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

ENGINE = "ogham"
TITLE = "Ogham's speed over the faster peer's (log scale; above 1 is faster)"
WIDTH, LEFT, RIGHT, TOP, ROW = 720, 200, 665, 50, 15
MOST_TICKS = 10
# Middle tones on no background, which show on a light page and on a dark one.
INK, FASTER, SLOWER = "#777c84", "#2f81f7", "#d9730d"


@dataclass(frozen=True)
class Axis:
    """A log scale between two powers of two."""

    low: int
    high: int

    def x(self, ratio: float) -> float:
        share = (math.log2(ratio) - self.low) / (self.high - self.low)
        return round(LEFT + share * (RIGHT - LEFT), 1)

    def ticks(self) -> list[float]:
        step = math.ceil((self.high - self.low) / MOST_TICKS)
        return [2.0**power for power in range(self.low, self.high + 1) if power % step == 0]


def _text(x: float, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y}"{attributes}>{escape(words, quote=False)}</text>'


def _bar(axis: Axis, y: int, name: str, record: dict[str, Any]) -> Iterator[str]:
    yield _text(20, y, name)
    if not (ratio := record["speedup"]):
        yield _text(axis.x(1) + 4, y, "failed" if record["error"] else "no ratio")
        return
    start, end = sorted((axis.x(1), axis.x(ratio)))
    colour = FASTER if ratio >= 1 else SLOWER
    yield f'<path d="M{start:g} {y - 4}H{end:g}" stroke="{colour}" stroke-width="10"/>'
    yield _text(end + 4, y, f"{ratio:.2f}x")


def draw(results: dict[str, Any]) -> str:
    """The SVG document, with a bar from 1 to each query's ratio."""
    workloads = {
        name: found["latency"]
        for name, found in results["workloads"].items()
        if ENGINE in found.get("latency", {}).get("summary", {})
    }
    rows = [row for found in workloads.values() for row in found["queries"].values()]
    powers = [math.log2(ratio) for row in rows if (ratio := row[ENGINE]["speedup"])]
    if not powers:
        raise ValueError("it holds no latency of Ogham beside a peer's")
    axis = Axis(min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers))))
    marks: list[str] = []
    y = TOP
    for workload, found in workloads.items():
        mean = found["summary"][ENGINE].get("geomean_speedup")
        heading = f"{workload} (geomean {mean:.2f}x)" if mean else workload
        marks.append(_text(8, y := y + ROW, heading, ' font-weight="bold"'))
        for name, row in found["queries"].items():
            marks += _bar(axis, y := y + ROW, name, row[ENGINE])
        y += ROW // 2
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {y + 8}"'
        f' role="img" font-family="system-ui,sans-serif" font-size="12" fill="{INK}">',
        f"<title>{TITLE}</title>",
        _text(8, 18, TITLE, ' font-size="14" font-weight="bold"'),
    ]
    for tick in axis.ticks():
        x, opacity = axis.x(tick), 1 if tick == 1 else 0.2
        lines.append(f'<path d="M{x:g} {TOP}V{y}" stroke="{INK}" opacity="{opacity}"/>')
        label = f"{tick:g}x" if tick >= 1 else f"1/{1 / tick:g}"
        lines.append(_text(x, TOP - 6, label, ' text-anchor="middle"'))
    return "\n".join([*lines, *marks, "</svg>\n"])


def main() -> None:
    """Read the results and write the chart."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that bench.py --json wrote")
    parser.add_argument("out", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    try:
        options.out.write_text(draw(json.loads(options.results.read_text())))
    except KeyError as error:
        sys.exit(f"cannot chart {options.results}: it lacks the key {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"cannot chart {options.results}: {error}")


if __name__ == "__main__":
    main()
