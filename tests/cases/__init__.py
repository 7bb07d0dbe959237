"""Chapters of cases, which tests/test_cases.py runs. See tests/README.md."""
