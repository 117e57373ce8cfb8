"""Markdown tables."""

from tabulate import tabulate


def grid(headers, rows):
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def table(title, headers, rows):
    return f"### {title}\n\n{grid(headers, rows)}"


def figure(value):
    """Three significant digits, and no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def cells(results, clients, name, scale=1):
    return [figure(results[client][name] * scale) if client in results else "" for client in clients]
