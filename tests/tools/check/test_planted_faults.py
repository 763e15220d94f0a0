"""No planted fault passes and no right twin fails, whatever the command and the program's size."""

import pytest
from planted_faults import COMMANDS, TABLE, check

SLOW = ("in the 200th layer",)
SIZES = [
    pytest.param("small", marks=pytest.mark.thorough),
    pytest.param("large", marks=pytest.mark.exhaustive),
]


@pytest.mark.parametrize("name", [name for name in TABLE if name not in SLOW])
def test_each_row_through_one_command(name):
    row = TABLE[name]
    command = row.commands[list(TABLE).index(name) % len(row.commands)]
    twin, fault = (check(command, row, planted, "small") for planted in (row.twin, row.fault))
    assert twin.verdict == "ok", f"{command}: {twin}"
    assert fault.verdict != "ok", f"{command}: {fault}"


@pytest.mark.thorough
def test_a_context_that_seldom_gives_zero_does_not_excuse_a_nan_there():
    row = TABLE["0 / 0 at a smooth point"]
    assert check("audit", row, row.fault, "large").verdict != "ok"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("planted", "never"), [("fault", "ok"), ("twin", "wrong")])
def test_the_whole_table(command, size, planted, never):
    rows = {name: row for name, row in TABLE.items() if command in row.commands}
    reports = {name: check(command, row, getattr(row, planted), size) for name, row in rows.items()}
    assert not {name: report for name, report in reports.items() if report.verdict == never}
    unknown = [name for name, report in reports.items() if report.verdict == "unknown"]
    assert len(unknown) < len(rows) / 10, unknown
