"""The search for a program on which a rule is wrong.

1. Programs are built from the pattern at random, until the rule matches one.
2. That one is tried in every dtype.
3. From then on, most programs are made from one that matched, so that a narrow condition is
   explored from within. Some choices are made again, or one gets a rare option.
4. At a fault, one choice after another is given a simpler option, as long as a fault remains.

The budgets count programs and not seconds, so a verdict is the same on every machine.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from random import Random
from typing import NamedTuple

from irtool.ir import OpDef
from irtool.tools.check.engine.compare import Agreement
from irtool.tools.check.rules.choices import Choices, Made, Option
from irtool.tools.check.rules.contexts import Candidate, in_context
from irtool.tools.check.rules.instances import Instance, Template
from irtool.tools.check.rules.judging import Judge, Judgement
from irtool.tools.check.rules.mentions import Mentions, ops_of
from irtool.tools.check.rules.operands import UnfitError
from irtool.tools.check.rules.proposals import DTYPES
from irtool.tools.check.rules.statements import statements_of

_MOST_MATCHED = 75  # besides one for each dtype and each kind of rare option; about a second
_MOST_BUILT = 600
_MOST_ROUNDS = 4  # of that many, as long as there is a gap
_MOST_BUILT_IN_VAIN = 2500  # before a rule that has matched nothing is given up
_MOST_SHRINKING = 150
_THOROUGH_EVERY = 30
_RARE_AGAIN = 0.1  # of the programs, for a rare option whose kind has been tried elsewhere
_KEPT = (0.9, 0.75, 0.6, 0.4)  # of the choices of a program that matched

Plan = tuple[Made, bool]
"""The choices that a program inherits, and whether its others are the simplest."""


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
        self._offered: set[Option] = set()
        self._untried: dict[Hashable, list[Made]] = defaultdict(list)  # by the kind of the option
        self._tries = Counter[Hashable]()
        self._seen: set[str] = set()
        self._ops_rewritten: set[OpDef] = set()
        self._ops_compared: set[OpDef] = set()
        self._statements_left = statements_of(judge.rule, judge.peers)
        self.declined: Candidate | None = None  # the first that the rule did not match
        self.agreement = Agreement()
        self.compared = 0

    @property
    def matched(self) -> int:
        return len(self._matched)

    @property
    def gap(self) -> str | None:
        """What no program that was compared has shown."""
        left = self._ops_rewritten.intersection(ops_of(self._judge.rule)) - self._ops_compared
        if left:
            name = min(definition.name for definition in left)
            return f"no program with {name} that it matches gave a finite number"
        if self.compared and self._statements_left:
            return f"no program was found for which line {self._statements_left[0].start} runs"
        return None

    def run(self) -> Case | None:
        """The simplest case that is wrong, or else the first that could not be judged."""
        undecided = None
        for inherited, simplest in self._plans():
            choices = Choices(self._random, inherited, simplest)
            if case := self._try(choices, is_thorough=self.matched % _THOROUGH_EVERY == 0):
                if case.judgement.is_wrong:
                    return self._shrunk(case)
                if case.judgement.finding:
                    undecided = undecided or case
                self._keep(case, choices.rare)
        return undecided

    def _keep(self, case: Case, rare: dict[Option, Hashable]) -> None:
        made, candidate, judgement = case
        self._matched.append(made)
        self._by_ranks[tuple(map(len, candidate.shapes.values()))].append(made)
        self._offered.update(made.items())
        for option in [option for option in rare if option not in self._offered]:
            self._offered.add(option)
            self._untried[rare[option]].append(made | dict([option]))
        if judgement.agreement.compared:
            self.agreement &= judgement.agreement
            self.compared += 1
            self._ops_compared.update(op.definition for op in candidate.program.walk())
            self._statements_left = list(filter(judgement.lines.isdisjoint, self._statements_left))

    def _plans(self) -> Iterator[Plan]:
        yield {}, True
        if len(self._templates) > 1:
            yield from (({"template": index}, False) for index in range(len(self._templates)))
        for _ in range(self._effort * _MOST_BUILT_IN_VAIN):
            if self._matched:
                break
            yield {}, False
        else:
            return
        yield from ((self._matched[0] | {"dtype": index}, False) for index in range(len(DTYPES)))
        for _ in range(_MOST_ROUNDS):
            wanted = self._effort * _MOST_MATCHED
            for _ in range(self._effort * _MOST_BUILT):
                while kinds := [kind for kind in self._untried if not self._tries[kind]]:
                    yield self._with_rare_option(kinds[0])
                before = self.matched
                yield self._plan()
                wanted -= self.matched - before
                if not wanted:
                    break
            if not self.gap:
                return

    def _with_rare_option(self, kind: Hashable) -> Plan:
        self._tries[kind] += 1
        return self._untried[kind].pop(0), True

    def _plan(self) -> Plan:
        random = self._random
        kinds = [kind for kind, waiting in self._untried.items() if waiting]
        if kinds and random.random() < _RARE_AGAIN:
            return self._with_rare_option(min(kinds, key=self._tries.__getitem__))
        if random.random() < 0.5:
            return {}, False
        # Ranks that seldom match get as many turns as those that often do.
        parent = random.choice(random.choice(list(self._by_ranks.values())))
        kept = random.choice(_KEPT)
        return {key: index for key, index in parent.items() if random.random() < kept}, False

    def _try(self, choices: Choices, is_thorough: bool) -> Case | None:
        try:
            template = choices.pick("template", self._templates)
            instance = Instance(template, choices, self._mentions, self._judge.finite)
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
        self._ops_rewritten.update(op.definition for op in candidate.program.walk())
        return Case(choices.made, candidate, judgement) if judgement.runs else None

    def _shrunk(self, case: Case) -> Case:
        self._seen.clear()
        tried: set[Option] = set()
        for _ in range(_MOST_SHRINKING):
            steps = ((key, i) for key, index in case.made.items() for i in range(min(index, 4)))
            if (step := next((step for step in steps if step not in tried), None)) is None:
                break
            tried.add(step)
            simpler = self._try(Choices(self._random, case.made | dict([step]), True), True)
            if simpler and simpler.judgement.is_wrong and simpler.size <= case.size:
                case = simpler
        return case
