name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  quick:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false # the fixtures must keep their bytes
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install '.[compile,data,onnx,text]' pytest pytest-xdist flatbuffers
      - name: The steps of make demo
        working-directory: examples/digits
        run: |
          python chalk.py out/chalk
          headrace run digits.pb out/one.png --pixel-range 0..1 --labels labels.txt
          headrace finetune digits.pb out/chalk --pixel-range 0..1 -o out/chalk.hr
          headrace run out/chalk.hr out/one.png
      - run: pytest -q @.ci/quick @.ci/quick-extras

  whole:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test lint docs
      - run: for which in lowest newest; do .ci/versions install "$which"; .ci/versions test "$which"; done
