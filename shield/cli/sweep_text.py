"""A sweep's table in plain words."""

import textwrap
from pathlib import Path
from typing import Any

_SHARES = ("fallback_safe", "starts_admitted", "overridden_share")


def describe_sweep(rows: list[dict[str, Any]], table: Path) -> str:
    notes = ("error", "claim_refuted")
    keys = [key for key in rows[0] if key not in notes and any(row[key] is not None for row in rows)]
    lines = [keys, *([_cell(key, row[key]) for key in keys] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    parts = ["\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)]

    failed: dict[str, list[str]] = {}
    for row in rows:
        if row["error"] or row["claim_refuted"]:
            failed.setdefault(row["error"] or "Fresh episodes refuted the claim.", []).append(row["run"])
    parts += [f"Failed: {', '.join(runs)}\n{textwrap.indent(cause, '  ')}" for cause, runs in failed.items()]
    succeeded = len(rows) - sum(map(len, failed.values()))
    return "\n\n".join([*parts, f"{succeeded:,} of {len(rows):,} runs succeeded. Wrote {table}"])


def _cell(key: str, value: object) -> str:
    return "-" if value is None else f"{value:.1%}" if key in _SHARES else str(value)
