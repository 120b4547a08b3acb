"""Dimensions: numbers, or polynomials over sizes that are only known at run time.

Polynomials are kept in one canonical form, so `a == b` means "provably equal", and `a != b` only
means "not provably equal".

An unknown is *dynamic* where the file marks it -1, and *resizable* where the file states a number
that an app could still change. Both are equally unknown to a proof.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import TypeAlias, TypeGuard

# Past these an expression becomes a new unknown, which keeps every operation O(1).
_MAX_TERMS = 16
_MAX_DEPTH = 24


class _Atom:
    """An unknown. Only its key tells it from others."""

    def __init__(self, key: Hashable, hint: int, depth: int, is_resizable: bool) -> None:
        self.key = key
        self.hint = hint
        self.depth = depth
        self.is_resizable = is_resizable
        self._hash = hash(key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Atom) and self.key == other.key

    def __hash__(self) -> int:
        return self._hash


_Monomial: TypeAlias = frozenset[tuple[_Atom, int]]
_ONE: _Monomial = frozenset()


class Symbolic:
    """A size that is not known before run time."""

    def __init__(self, terms: frozenset[tuple[_Monomial, int]]) -> None:
        self.terms = terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __repr__(self) -> str:
        return f"~{self.unresized}" if isinstance(self.unresized, int) else "?"

    @cached_property
    def hint(self) -> int:
        return _evaluate(dict(self.terms))

    @cached_property
    def unresized(self) -> Dim:
        total: Counter[_Monomial] = Counter()
        for monomial, coefficient in self.terms:
            stored = {(atom, power) for atom, power in monomial if atom.is_resizable}
            total[monomial - stored] += coefficient * math.prod(a.hint**n for a, n in stored)
        return _polynomial(total)

    def __add__(self, other: Dim) -> Dim:
        total = _terms(self)
        for monomial, coefficient in _terms(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return _polynomial(total)

    def __mul__(self, other: Dim) -> Dim:
        return self if isinstance(other, int) and other == 1 else _multiplied(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


def symbol(hint: int = 1) -> Symbolic:
    """A new unknown, equal to nothing else. `hint` is its size in the file; it is not a fact."""
    return _from_atom(_Atom(object(), hint, 0, False))


def resizable(size: int) -> Symbolic:
    """A new unknown that is `size` unless the app resizes an input."""
    return _from_atom(_Atom(object(), size, 0, True))


def unrelated(dim: Dim) -> Symbolic:
    """A new unknown that is expected to be like `dim`, and is not known to be."""
    return resizable(size) if isinstance(size := unresized(dim), int) else symbol(hint(dim))


def unresized(dim: Dim) -> Dim:
    """The size in an app that leaves static inputs as they are. It proves nothing of others."""
    return dim.unresized if isinstance(dim, Symbolic) else dim


def unresized_shape(shape: Shape) -> Shape:
    return tuple(map(unresized, shape))


def derived(key: Hashable, operands: Iterable[Dim], hint: int) -> Symbolic:
    """An unknown that is a function of `operands`. Equal keys must mean equal sizes."""
    atoms = [atom for dim in operands for atom in _atoms(dim)]
    depth = 1 + max((atom.depth for atom in atoms), default=0)
    if depth > _MAX_DEPTH:
        key, depth = object(), 0
    return _from_atom(_Atom(key, hint, depth, all(atom.is_resizable for atom in atoms)))


def hint(dim: Dim) -> int:
    """The size when every input has its stored size."""
    return dim if isinstance(dim, int) else dim.hint


def is_static(shape: Shape | None) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and Symbolic not in map(type, shape)


def only_resizable(shape: Shape | None) -> bool:
    """Whether an app may resize it, although the file marks none of its sizes -1."""
    return shape is not None and not is_static(shape) and is_static(unresized_shape(shape))


def marked(shape: Iterable[Dim]) -> list[int]:
    """The sizes as a file or an operand states them: -1 for one that is chosen at run time."""
    return [dim if isinstance(dim, int) else -1 for dim in shape]


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, int):
        if isinstance(a, int):
            return a // b
        whole = _polynomial({monomial: c // b for monomial, c in a.terms})
        rest = _polynomial({monomial: c % b for monomial, c in a.terms})
        if isinstance(rest, int):
            return whole
        return whole + derived(("//", rest, b), [rest], hint(rest) // b)
    exact = _exact_quotient(a, b)
    return derived(("//", a, b), [a, b], hint(a) // (hint(b) or 1)) if exact is None else exact


def broadcast_dim(a: Dim, b: Dim) -> Dim | None:
    """The size that `a` and `b` broadcast to, or None if they provably do not."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int):
        return None if isinstance(b, int) else a
    if isinstance(b, int):
        return b
    # A flat set makes the result independent of the order and grouping of the operands.
    sources = _broadcast_sources(a) | _broadcast_sources(b)
    size = max(hint(a), hint(b))
    return derived(object() if len(sources) > _MAX_TERMS else sources, sources, size)


def _broadcast_sources(dim: Symbolic) -> frozenset[Dim]:
    atom = next(iter(_atoms(dim)))
    if isinstance(atom.key, frozenset) and dim == _from_atom(atom):
        return atom.key
    return frozenset([dim])


@lru_cache(maxsize=4096)
def _multiplied(a: Symbolic, b: Dim) -> Dim:
    total: dict[_Monomial, int] = {}
    for left, c in a.terms:
        for right, d in _terms(b).items():
            powers = dict(left)
            for atom, power in right:
                powers[atom] = powers.get(atom, 0) + power
            monomial = frozenset(powers.items())
            total[monomial] = total.get(monomial, 0) + c * d
    return _polynomial(total)


@lru_cache(maxsize=4096)
def _exact_quotient(a: Dim, b: Symbolic) -> Dim | None:
    dividend = _terms(a)
    lead, lead_coefficient = max(b.terms, key=lambda term: _degree(term[0]))
    divisor = Counter(dict(lead))
    candidates = {
        frozenset((Counter(dict(monomial)) - divisor).items()): coefficient // lead_coefficient
        for monomial, coefficient in dividend.items()
        if Counter(dict(monomial)) >= divisor
    }
    for terms in (candidates, *({m: c} for m, c in candidates.items())):
        if (quotient := _polynomial(terms)) * b == a:
            return quotient
    return None


def _degree(monomial: _Monomial) -> int:
    return sum(power for _, power in monomial)


def _atoms(dim: Dim) -> list[_Atom]:
    return [atom for monomial in _terms(dim) for atom, _ in monomial]


def _from_atom(atom: _Atom) -> Symbolic:
    return Symbolic(frozenset([(frozenset([(atom, 1)]), 1)]))


def _terms(dim: Dim) -> dict[_Monomial, int]:
    return dict(dim.terms) if isinstance(dim, Symbolic) else {_ONE: int(dim)}


def _evaluate(terms: Mapping[_Monomial, int]) -> int:
    return sum(c * math.prod(atom.hint**power for atom, power in m) for m, c in terms.items())


def _polynomial(terms: Mapping[_Monomial, int]) -> Dim:
    nonzero = {monomial: c for monomial, c in terms.items() if c}
    if nonzero.keys() <= {_ONE}:
        return nonzero.get(_ONE, 0)
    too_long = len(nonzero) > _MAX_TERMS or max(map(_degree, nonzero)) > _MAX_TERMS
    if too_long or max(map(abs, nonzero.values())) >> 63:
        is_resizable = all(atom.is_resizable for monomial in nonzero for atom, _ in monomial)
        size = _evaluate(nonzero)
        return resizable(size) if is_resizable and not abs(size) >> 63 else symbol()
    return Symbolic(frozenset(nonzero.items()))
