def test_pytest_shows_the_whole_report_of_a_failed_assertion(pytester):
    pytester.makepyfile(
        """
        import irtool

        def audit():
            report = irtool.Report()
            for number in range(5):
                report.add(irtool.Finding("wrong", "result", f"fault {number} " + "." * 200))
            return report

        def test_it():
            assert audit()
        """
    )
    result = pytester.runpytest_inprocess()
    result.stdout.fnmatch_lines(["*irtool's report*", "irtool: error: fault 2 *"])
