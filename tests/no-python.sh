#!/bin/sh
# Stands in for a Python that lacks the tests' packages.
echo "Skipped: this needs the packages of tests/requirements.txt, which tests/run.sh installs."
exit 77
