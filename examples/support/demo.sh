#!/bin/sh
# Evaluates the help desk, then a change to it, and compares the two.
here=examples/support

step() {
    expected=$1
    shift
    printf '\n\033[1m$ %s\033[0m\n\n' "$*"
    "$@"
    [ $? -eq "$expected" ] || exit 1
}

evaluate() {
    step 0 tallymark eval run --agent "$here/agent.py:$1" --dataset "$here/cases.csv" \
        --scorers "contains,$here/checks.py:no_unasked_refund" \
        --fail-under contains=0.85 --run-name "$@"
}

evaluate current
evaluate candidate --show 0
step 1 tallymark eval compare current candidate

printf '\nThe change raised the pass rate, and it also refunds a customer who did not ask.\n'
printf 'The comparison caught that, and exited with 1, as it would in CI.\n'
