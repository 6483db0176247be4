name: canopy-bench calibration gate
description: Fail a job when a canopy height model's intervals or accuracy get worse, and say why on the pull request.

inputs:
  predictions:
    description: A prediction table to score, as CSV or Parquet. Give this or `results`.
  results:
    description: A folder of results from `bench run` or `bench score`.
  baseline:
    description: A folder from `bench baseline` to compare with.
  within:
    description: Limits on a coverage's distance from nominal, one a line, such as picp_0.8=0.03.
  at-most:
    description: Upper limits, one a line, such as mae=2.5.
  at-least:
    description: Lower limits, one a line, such as skill=0.5.
  only:
    description: The names of the results to check, one a line.
  coverage-tolerance:
    description: How much further from nominal than the baseline a coverage may be.
  bin-coverage-tolerance:
    description: The same within a bin.
  score-tolerance:
    description: The share by which WIS and MAE may exceed the baseline's.
  name:
    description: The name of the table's result, as the baseline has it. The default is the file's.
  label:
    description: The table's label column.
  block:
    description: The table's block column.
  column:
    description: What the table's columns mean, one a line, such as se=sd.
  by:
    description: Further columns to bin by, one a line.
  family:
    description: The distribution that the table's mean and sd describe.
  target:
    description: What the labels measure, if not canopy height.
  unit:
    description: The labels' unit, if not m.
  bins:
    description: The inner edges of the bins of prediction, such as 10,20,30.
  levels:
    description: The quantile levels at which a mean and sd are scored.
  independent:
    description: Set to true to declare that the table's labels are not clustered.
    default: "false"
  comment:
    description: Set to false to leave no comment on the pull request.
    default: "true"
  comment-key:
    description: Names the comment to keep up to date. By default each step of each job has its own.
  comment-author:
    description: The login that `token` comments as, if it is a GitHub App's.
    default: github-actions[bot]
  token:
    description: A token that may write to pull requests. It is used for the comment alone.
    default: ${{ github.token }}

outputs:
  outcome:
    description: One of `passed`, `failed` and `cannot judge`.
    value: ${{ steps.gate.outputs.outcome }}
  summary:
    description: The path of the verdict, as Markdown.
    value: ${{ steps.gate.outputs.summary }}
  results:
    description: The folder of the result, if `predictions` were scored.
    value: ${{ steps.gate.outputs.results }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11 - 3.14"
        update-environment: false

    # Python runs with -I throughout, so that no file of the user's repository can stand in for a module.
    - id: install
      name: Install canopy-bench
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        environment=$(mktemp -d "$RUNNER_TEMP/canopy-bench.XXXXXX")
        "$PYTHON" -I -m venv "$environment"
        installed="$environment/bin/python"
        if [ "$RUNNER_OS" = Windows ]; then installed="$environment/Scripts/python.exe"; fi
        "$installed" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        echo "python=$installed" >> "$GITHUB_OUTPUT"

    - id: gate
      name: Score and check
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        MATRIX_INDEX: ${{ strategy.job-index }}
        INPUT_PREDICTIONS: ${{ inputs.predictions }}
        INPUT_RESULTS: ${{ inputs.results }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_WITHIN: ${{ inputs.within }}
        INPUT_AT_MOST: ${{ inputs.at-most }}
        INPUT_AT_LEAST: ${{ inputs.at-least }}
        INPUT_ONLY: ${{ inputs.only }}
        INPUT_COVERAGE_TOLERANCE: ${{ inputs.coverage-tolerance }}
        INPUT_BIN_COVERAGE_TOLERANCE: ${{ inputs.bin-coverage-tolerance }}
        INPUT_SCORE_TOLERANCE: ${{ inputs.score-tolerance }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_LABEL: ${{ inputs.label }}
        INPUT_BLOCK: ${{ inputs.block }}
        INPUT_COLUMN: ${{ inputs.column }}
        INPUT_BY: ${{ inputs.by }}
        INPUT_FAMILY: ${{ inputs.family }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_UNIT: ${{ inputs.unit }}
        INPUT_BINS: ${{ inputs.bins }}
        INPUT_LEVELS: ${{ inputs.levels }}
        INPUT_INDEPENDENT: ${{ inputs.independent }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_COMMENT_KEY: ${{ inputs.comment-key }}
        INPUT_COMMENT_AUTHOR: ${{ inputs.comment-author }}
        INPUT_TOKEN: ${{ inputs.token }}
      run: |
        "$PYTHON" -I -X utf8 -m canopy_bench.cli.github_action
