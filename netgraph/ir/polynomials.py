"""Polynomials with integer factors, in a form that is the same whenever they are equal."""

from collections import Counter

Terms = dict[tuple[int, ...], int]
"""The factor, never 0, of each product of unknowns. Those are numbered, and listed in order."""


def add(a: Terms, b: Terms, times: int = 1) -> Terms:
    total = dict(a)
    for product, factor in b.items():
        total[product] = total.get(product, 0) + times * factor
        if not total[product]:
            del total[product]
    return total


def subtract(a: Terms, b: Terms) -> Terms:
    return add(a, b, -1)


def multiply(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, factor in a.items():
        total = add(total, {tuple(sorted(left + right)): n for right, n in b.items()}, factor)
    return total


def _leading(terms: Terms) -> tuple[int, ...]:
    return max(terms, key=lambda product: (len(product), product[::-1]))


def exact_quotient(a: Terms, b: Terms) -> Terms | None:
    """The polynomial that gives `a` when multiplied by `b`, if there is one."""
    quotient: Terms = {}
    divisor = _leading(b)
    while a:
        leading = _leading(a)
        if Counter(divisor) - Counter(leading) or a[leading] % b[divisor]:
            return None
        rest = tuple(sorted((Counter(leading) - Counter(divisor)).elements()))
        term = {rest: a[leading] // b[divisor]}
        quotient, a = add(quotient, term), subtract(a, multiply(term, b))
    return quotient
