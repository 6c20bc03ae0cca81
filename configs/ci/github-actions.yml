# Copy to .github/workflows/. A failure's root cause becomes an annotation and a step summary.
name: training smoke test
on: [push, pull_request]

jobs:
  train:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # The wheel that scripts/package builds, kept with your project.
      - run: pip install torch numpy wheels/ranklaunch-*.whl
      - run: launch --nproc 2 --label --timeout 20m --hang-timeout 2m --report launch-report.json train.py
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: launch-report
          path: launch-report.json
