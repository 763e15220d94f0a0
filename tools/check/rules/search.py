"""The search for a program on which a rule is wrong.

1. Programs are built from the pattern at random, until the rule matches one.
2. That one is tried in every dtype.
3. From then on, half of the programs are made from one that matched, with some choices made again.
   So a narrow condition is explored from within.
4. At a fault, one choice after another is given a simpler option, as long as a fault remains.

The budgets count programs and not seconds, so a verdict is the same on every machine.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from irtool.tools.check.engine.compare import Agreement
from irtool.tools.check.rules.choices import Choices, Made
from irtool.tools.check.rules.contexts import Candidate, in_context
from irtool.tools.check.rules.instances import Instance, Template
from irtool.tools.check.rules.judging import Judge, Judgement
from irtool.tools.check.rules.mentions import Mentions
from irtool.tools.check.rules.operands import UnfitError
from irtool.tools.check.rules.proposals import DTYPES

_MOST_MATCHED = 110  # programs that are judged; with the next, about a second
_MOST_BUILT = 600
_MOST_BUILT_IN_VAIN = 2500  # before a rule that has matched nothing is given up
_MOST_SHRINKING = 150
_THOROUGH_EVERY = 30
_KEPT = (0.9, 0.75, 0.6, 0.4)  # of the choices of a program that matched


class Case(NamedTuple):
    made: Made
    candidate: Candidate
    judgement: Judgement

    @property
    def size(self) -> tuple[int, ...]:
        """An empty tensor is not simple, since it hides the numbers."""
        program, shapes = self.candidate
        sizes = sum(size or 6 for shape in shapes.values() for size in shape)
        return sum(1 for _ in program.walk()), sizes, sum(map(bool, self.made.values()))


class Search:
    """Each program takes one of `templates`. `effort` multiplies the budgets."""

    def __init__(
        self, templates: Sequence[Template], mentions: Mentions, judge: Judge, effort: int
    ) -> None:
        self._templates, self._mentions, self._judge = templates, mentions, judge
        self._effort, self._random = effort, Random(judge.seed)
        self._matched: list[Made] = []
        self._by_ranks: dict[tuple[int, ...], list[Made]] = defaultdict(list)
        self._seen: set[str] = set()
        self.declined: Candidate | None = None  # the first that the rule did not match
        self.agreement = Agreement()
        self.compared = 0

    @property
    def matched(self) -> int:
        return len(self._matched)

    def run(self) -> Case | None:
        """The simplest case that is wrong, or the first that cannot be run."""
        for inherited, simplest in self._plans():
            is_thorough = self.matched % _THOROUGH_EVERY == 0
            if case := self._try(Choices(self._random, inherited, simplest), is_thorough):
                if case.judgement.finding:
                    return self._shrunk(case) if case.judgement.is_wrong else case
                self._matched.append(case.made)
                self._by_ranks[tuple(map(len, case.candidate.shapes.values()))].append(case.made)
                self.agreement &= case.judgement.agreement
                self.compared += case.judgement.agreement.compared
        return None

    def _plans(self) -> Iterator[tuple[Made, bool]]:
        random, effort = self._random, self._effort
        yield {}, True
        if len(self._templates) > 1:
            yield from (({"template": index}, False) for index in range(len(self._templates)))
        for _ in range(effort * _MOST_BUILT_IN_VAIN):
            if self._matched:
                break
            yield {}, False
        else:
            return
        yield from ((self._matched[0] | {"dtype": index}, False) for index in range(len(DTYPES)))
        enough = self.matched + effort * _MOST_MATCHED
        for _ in range(effort * _MOST_BUILT):
            if self.matched >= enough:
                return
            if random.random() < 0.5:
                yield {}, False
            else:
                # Ranks that seldom match get as many turns as those that often do.
                parent = random.choice(random.choice(list(self._by_ranks.values())))
                kept = random.choice(_KEPT)
                yield {key: index for key, index in parent.items() if random.random() < kept}, False

    def _try(self, choices: Choices, is_thorough: bool) -> Case | None:
        try:
            instance = Instance(choices.pick("template", self._templates), choices, self._mentions)
            candidate = in_context(instance, choices)
        except UnfitError:
            return None
        text = str(candidate.program)
        if text in self._seen:
            return None
        self._seen.add(text)
        judgement = self._judge(candidate, self.matched, is_thorough)
        if judgement is None:
            self.declined = self.declined or candidate
            return None
        return Case(choices.made, candidate, judgement)

    def _shrunk(self, case: Case) -> Case:
        self._seen.clear()
        tried: set[tuple[str, int]] = set()
        for _ in range(_MOST_SHRINKING):
            steps = ((key, i) for key, index in case.made.items() for i in range(min(index, 4)))
            if (step := next((step for step in steps if step not in tried), None)) is None:
                break
            tried.add(step)
            simpler = self._try(Choices(self._random, case.made | dict([step]), True), True)
            if simpler and simpler.judgement.is_wrong and simpler.size <= case.size:
                case = simpler
        return case
