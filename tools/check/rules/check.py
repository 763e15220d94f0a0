"""`check-rules`: each rule is an obligation, which a search for a counterexample settles."""

import linecache
from collections.abc import Sequence
from pathlib import Path

import attrs

from irtool.ir import DType
from irtool.ir.core.diagnostics import Location, Source, UsageError, plural
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import SAMPLES
from irtool.ir.rewrite.rules import Rule
from irtool.passes import pipeline
from irtool.passes.pipeline import Pass, Pipeline, parse_pipeline
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.progress import tracked
from irtool.tools.check.engine.report import Finding, Obligation, Report
from irtool.tools.check.engine.session import checking
from irtool.tools.check.rules.golden import golden_test
from irtool.tools.check.rules.instances import Template
from irtool.tools.check.rules.judging import Judge
from irtool.tools.check.rules.mentions import Mentions, mentions_of, ops_of
from irtool.tools.check.rules.search import Case, Search

_WITH_A_PROGRAM = "check it on a program of your own, with `irtool opt --check-each`"


@attrs.frozen
class Options:
    seed: int = 0
    tolerance: float | None = None
    finite: bool = False
    effort: int = 1
    plugins: Sequence[str] = ()  # the files that a golden test must load


def check_rule(
    rule: Rule,
    *,
    seed: int = 0,
    tolerance: float | None = None,
    finite: bool = False,
    effort: int = 1,
) -> Report:
    """Does the rule keep the results of the programs that it matches?

    `tolerance` and `finite` are as in `diff`. `effort` multiplies the number of programs.
    """
    if not isinstance(rule, Rule):
        hint = "for a pass, check each of its `rules`"
        raise TypeError(f"check_rule takes what `irtool.rule` makes, not {rule!r:.60}; {hint}")
    owners = (each for each in pipeline.registry.defined.values() if rule in each.rules)
    with checking() as report:
        options = Options(seed, tolerance, finite, effort)
        count = _check(rule, next(owners, None), report, options)
        report.summary = f"ok: the rule '{rule.name}' holds on {plural(count, 'program')}"
    return report


def check_passes(passes: Pipeline, options: Options) -> Report:
    """Each rule is judged alone. A pass that has no rules is unknown."""
    owners = {stage.pass_.name: stage.pass_ for stage in parse_pipeline(passes)}
    rules = {rule: owner for owner in owners.values() for rule in owner.rules}
    with checking() as report:
        for name, owner in owners.items():
            if not owner.rules:
                why = "it has no rules, so there is no pattern to build programs from"
                report.oblige(f"the pass '{name}'").explain("not-found", why, _WITH_A_PROGRAM)
        count = 0
        for rule in tracked("checking the rules", list(rules)):
            count += _check(rule, rules[rule], report, options)
        report.summary = f"ok: {plural(len(rules), 'rule')} held on {plural(count, 'program')}"
    return report


def rules_of(passes: Pipeline) -> list[Rule]:
    owners = [stage.pass_ for stage in parse_pipeline(passes)]
    for owner in owners:
        if not owner.rules:
            raise UsageError(f"the pass '{owner.name}' has no rules", hint=_WITH_A_PROGRAM)
    return [rule for owner in owners for rule in owner.rules]


def _check(rule: Rule, owner: Pass | None, report: Report, options: Options) -> int:
    """Gives the number of programs that were compared."""
    root = min((definition.name for definition in rule.roots or ()), default=None)
    obligation = report.oblige(f"the rule '{rule.name}'", root, _location(rule))
    if unknown := [definition for definition in ops_of(rule) if not definition.known]:
        why = f"irtool does not know {unknown[0].name}"
        obligation.explain("unknown-op", why, "a plugin can define the op (--load)")
        return 0
    peers, mentions = owner.rules if owner else (), mentions_of(rule)
    judge = Judge(rule, peers, options.seed, options.tolerance, options.finite)
    search = Search(_templates(rule), mentions, judge, options.effort)
    if case := search.run():
        _record(case, obligation, _flags(owner.name if owner else "PASS", options))
    elif search.gap:
        obligation.explain("unreached", search.gap, _WITH_A_PROGRAM)
    elif search.compared:
        obligation.close(search.agreement)
        if search.agreement.changes_nan and not options.finite:
            message = (
                f"where a program gives NaN or an infinity, {obligation.subject} may change it"
            )
            report.add(Finding("note", "not-finite", message, root))
    elif search.matched:
        why = "no program that it matches gave a finite number"
        obligation.explain("not-finite", why, _WITH_A_PROGRAM)
    else:
        why = f"no program was found that it matches{_why_not(rule, search)}"
        obligation.explain("not-found", why, _dtype_hint(mentions) or _WITH_A_PROGRAM)
    return search.compared


def _templates(rule: Rule) -> Sequence[Template]:
    if rule.pattern:
        return [rule.pattern]
    if rule.roots:
        return list(rule.roots)
    return [op for op in registry.values() if SAMPLES.get(op) and not op.effects]


def _flags(owner: str, options: Options) -> list[str]:
    flags = [word for path in options.plugins for word in ("--load", path)]
    flags.append(f"--pass={owner}")
    if options.tolerance is not None:
        flags.append(f"--tolerance={options.tolerance}")
    return flags + ["--finite"] * options.finite


def _record(case: Case, obligation: Obligation, flags: list[str]) -> None:
    program, (_, finding, rewritten, *_) = case.candidate.program, case.judgement
    assert finding is not None
    if finding.status != "wrong":
        obligation.explain(finding.reason, finding.message, finding.hint)
        return
    inputs = finding.evidence.inputs if finding.evidence else {}
    text = golden_test(program, inputs if rewritten else {}, flags)

    def write_test(folder: Path) -> None:
        (folder / "counterexample.ir").write_text(text, "utf-8")

    programs = {"rewritten": rewritten} if rewritten else {}
    more = (
        {"location": _from_here(finding.location)} if rewritten is None and finding.location else {}
    )
    obligation.fail(
        finding.reason,
        f"{obligation.subject} is wrong: {finding.message}",
        hint=finding.hint,
        example=text,
        evidence=Evidence(inputs, programs, write_reproducer=write_test),
        **more,
    )


def _why_not(rule: Rule, search: Search) -> str:
    if search.declined is None:
        return "; no operands were found that suit its pattern"
    roots = [op for op in search.declined.program.block if op.definition in (rule.roots or ())]
    try:
        reason = rule.why_not(roots[-1]) if roots else None
    except Exception:  # the rule raises, on a program that does not run either
        return ""
    return f" (in the simplest, {reason})" if reason else ""


def _dtype_hint(mentions: Mentions) -> str | None:
    names = [word for word in mentions.words if word in DType.__members__]
    if names and not {"DType", "name", "str"} & {*mentions.words}:
        return f"a dtype is equal to no string: write `x.dtype is irtool.DType.{names[0]}`"
    return None


def _location(rule: Rule) -> Location | None:
    code = rule.replacement.__code__
    if not (lines := linecache.getlines(code.co_filename)):
        return None
    return _from_here(Location(Source(code.co_filename, "".join(lines)), code.co_firstlineno))


def _from_here(location: Location) -> Location:
    """Python knows a plugin by its absolute path, and the user by a relative one."""
    path, here = Path(location.source.name), Path.cwd()
    if not path.is_relative_to(here):
        return location
    return location._replace(source=Source(str(path.relative_to(here)), location.source.text))
