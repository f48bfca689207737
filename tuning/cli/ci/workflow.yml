# Shows on each pull request what it would do to the fleet. It needs no access to any host.
name: nodetune

on: pull_request

env:
  # For several, put spaces between them: staging/hosts.yaml production/hosts.yaml
  INVENTORIES: inventory/hosts.yaml

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: nodetune-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    defaults:
      run:
        shell: bash
    steps:
      # This is the pull request merged into its base, so HEAD^1 is the base.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # `nodetune init --ci` replaces this wheel with the version that you run.
      - name: Install
        run: python -m pip install --quiet ci/nodetune-*.whl

      - name: Plan
        id: plan
        run: |
          nodetune plan $(printf -- '-i %s ' $INVENTORIES) --offline --against HEAD^1 --format markdown |
            tee "$RUNNER_TEMP/plan.md" >>"$GITHUB_STEP_SUMMARY"

      - name: Validate
        run: find profiles -name '*.y*ml' -exec nodetune validate $INVENTORIES {} +

      # A fork's token cannot comment. Its plan is in the job's summary.
      - name: Comment
        if: >-
          !cancelled() && steps.plan.outcome != 'skipped'
          && github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          test -s "$RUNNER_TEMP/plan.md"
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours='.user.login == "github-actions[bot]" and (.body | startswith("<!-- nodetune plan -->"))'
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq ".[] | select($ours) | .id" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent -X PATCH "$issues/comments/$id" -F "body=@$RUNNER_TEMP/plan.md"
          else
            gh api --silent -X POST "$issues/$NUMBER/comments" -F "body=@$RUNNER_TEMP/plan.md"
          fi
