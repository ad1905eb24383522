"""Numbers as a reader is shown them."""

import math


def number(value: float | None, form: str = "{:.2f}") -> str:
    if value is None or not math.isfinite(value):
        return "undefined"
    return f"{value:.2g}" if abs(value) >= 1e12 else form.format(value)


def percent(share: float, sign: str = "+") -> str:
    """To a tenth of a percent, or finer where that would round a small share away."""
    if abs(share) < 5e-7:
        return "0%"
    decimals = min(1 - math.floor(math.log10(abs(share) * 100)), 4) if abs(share) < 0.01 else 1
    return number(share, f"{{:{sign},.{decimals}%}}")


def counted(count: float, thing: str) -> str:
    return f"{count:,.0f} {thing}" + ("" if round(count) == 1 else "s")
