"""Sentence pairs in two invented languages, whose grammars are borrowed from German and English.

The source marks gender and case, may put its object first, and sends a participle to the end.
The target has a fixed order, and its verb agrees with the subject. Words follow Zipf's law.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

_NOUNS, _VERBS, _ADJECTIVES = 80, 30, 30
_PLURAL = 3
# By gender, and then for the plural.
_ARTICLES = {
    "subject": ("der", "di", "das", "de"),
    "object": ("den", "din", "dasen", "dene"),
    "place": ("dem", "dir", "dem", "deme"),
}
_PREPOSITIONS = (("mit", "with"), ("bei", "near"), ("unter", "under"))


class _Word(NamedTuple):
    source: str
    target: str
    gender: int


class _Phrase(NamedTuple):
    source: list[str]
    target: list[str]
    is_plural: bool


class _Grammar:
    """It draws only with `random()`, whose sequence Python keeps the same in every version."""

    def __init__(self) -> None:
        self._random = random.Random(0).random
        sources, targets = self._stems("bdfgklmrz", "aeiouäü"), self._stems("chjnptvwy", "aeiou")
        self._noun, self._verb, self._adjective = (
            self._zipf([_Word(next(sources), next(targets), rank % 3) for rank in range(count)])
            for count in (_NOUNS, _VERBS, _ADJECTIVES)
        )

    def _stems(self, consonants: str, vowels: str) -> Iterator[str]:
        stems = map("".join, itertools.product(consonants, vowels, consonants))
        return iter(sorted(stems, key=lambda _: self._random()))

    def _zipf(self, words: list[_Word]) -> Callable[[], _Word]:
        return lambda: words[int((len(words) + 1) ** self._random()) - 1]

    def _phrase(self, role: str) -> _Phrase:
        noun, is_plural = self._noun(), self._random() < 0.3
        source, target = [noun.source + "en" * is_plural], [noun.target + "s" * is_plural]
        if self._random() < 0.4:
            adjective = self._adjective()
            source, target = [*source, adjective.source], [adjective.target, *target]
        article = _ARTICLES[role][_PLURAL if is_plural else noun.gender]
        return _Phrase([article, *source], ["the", *target], is_plural)

    def pair(self) -> tuple[str, str]:
        subject, verb, thing = self._phrase("subject"), self._verb(), self._phrase("object")
        if self._random() < 0.4:
            second, last = "hat", [verb.source]
            verbs = ["have" if subject.is_plural else "has", verb.target]
        else:
            second, last = verb.source, []
            verbs = [verb.target + "s" * (not subject.is_plural)]
        first, third = (thing, subject) if self._random() < 0.3 else (subject, thing)
        source = [*first.source, second, *third.source]
        target = [*subject.target, *verbs, *thing.target]
        if self._random() < 0.3:
            ours, theirs = _PREPOSITIONS[int(self._random() * len(_PREPOSITIONS))]
            place = self._phrase("place")
            source, target = [*source, ours, *place.source], [*target, theirs, *place.target]
        return " ".join(source + last), " ".join(target)


def distinct_pairs() -> Iterator[tuple[str, str]]:
    """Endless, and the same every time. No target comes twice, so splits share none."""
    grammar, seen = _Grammar(), set()
    while True:
        source, target = grammar.pair()
        if target not in seen:
            seen.add(target)
            yield source, target
