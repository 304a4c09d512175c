# Part of ./dev: runs stages, and adds up what their test runners count.

# count PASSED FAILED SKIPPED
count() { echo "$*" >>"$scratch/counts"; }
totals() { awk '{ p += $1; f += $2; s += $3 } END { print p + 0, f + 0, s + 0 }' "$scratch/counts"; }

skip() {
    echo "SKIPPED $*"
    count 0 0 1
}

# For a tool that CI must have: without it, CI would pass while checking less.
skip_outside_ci() {
    [[ ${CI:-} != true ]] || { say "$*"; return 1; }
    skip "$@"
}

# check COMMAND...: counts the command as one test.
check() { if "$@"; then count 1 0 0; else count 0 1 0; fi; }

# count_run STATUS PASSED FAILED SKIPPED: a runner that crashed or ran nothing has failed, whatever it counted.
count_run() {
    local failed=$3
    if ((failed == 0 && ($1 != 0 || $2 + $4 == 0))); then failed=1; fi
    count "$2" "$failed" "$4"
}

# run_doctest [EMULATOR...] PROGRAM: tests/main.cpp prints the line that is counted.
run_doctest() {
    local status=0 passed failed skipped
    echo "-- ${*#"$root/"}"
    "$@" --no-intro | tee "$scratch/output" || status=$?
    read -r passed _ failed _ skipped _ < <(grep -aE '^[0-9]+ passed, ' "$scratch/output" || echo 0 _ 0 _ 0)
    count_run "$status" "$passed" "$failed" "$skipped"
}

# run_junit COMMAND...: the command writes $scratch/junit.xml.
run_junit() {
    local status=0 all failed skipped
    : >"$scratch/junit.xml"
    "$@" || status=$?
    all=$(count_elements testcase) failed=$(count_elements 'failure|error') skipped=$(count_elements skipped)
    count_run "$status" $((all - failed - skipped)) "$failed" "$skipped"
}
count_elements() { { grep -aoE "<($1)[ />]" "$scratch/junit.xml" || true; } | wc -l; }

# run_stages STAGE...: runs them all, even after a failure, and fails if any did.
run_stages() {
    local stage status started passed failed skipped before summary=()
    for stage; do
        [[ " ${lint_stages[*]} ${test_stages[*]} " == *" $stage "* ]] || { say "there is no stage $stage"; usage >&2; exit 2; }
    done
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    count 0 0 0
    cd "$root"
    for stage; do
        echo "== $stage"
        started=$SECONDS
        read -r _ before _ < <(totals)
        set +e  # not `|| status=$?`, which would turn off -e inside the stage too
        (set -e; run_stage "$stage")
        status=$?
        set -e
        ((status == 0)) || count 0 1 0
        read -r passed failed skipped < <(totals)
        if ((failed == before)); then status=ok; else status=FAILED; fi
        summary+=("$(printf '%-12s %-6s %4d s' "$stage" "$status" $((SECONDS - started)))")
        echo "${summary[-1]}"
    done
    printf '%s\n' "== summary" "${summary[@]}" "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0))
}
