#!/bin/bash
# A wrapper for real_job.py that stays while its command runs.
"$@"
exit $?
