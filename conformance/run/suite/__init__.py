"""Running a suite of cases, as the tests of a pytest session."""
