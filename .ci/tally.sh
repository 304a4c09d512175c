# Part of ./dev: runs test programs, and adds up what they count.

# count PASSED FAILED SKIPPED
count() { echo "$*" >>"$scratch/counts"; }
totals() { awk '{ p += $1; f += $2; s += $3 } END { print p + 0, f + 0, s + 0 }' "$@"; }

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

# run_tallied COMMAND...: the command prints a line such as "3 passed, 0 failed, 1 skipped".
run_tallied() {
    local status=0 passed failed skipped
    "$@" | tee "$scratch/output" || status=$?
    read -r passed _ failed _ skipped _ < <(grep -aE '^[0-9]+ passed, ' "$scratch/output" || echo 0 _ 0 _ 0)
    count_run "$status" "$passed" "$failed" "$skipped"
}

# run_doctest [EMULATOR...] PROGRAM
run_doctest() {
    echo "-- ${*#"$root/"}"
    run_tallied "$@" --no-intro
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

# run_pytest [ARGUMENT...]: in CI a skip is a failure, unless the test wants an input that only a person can supply.
run_pytest() {
    local supplied_by_hand='WEFT_(SHARED|CHAT_TEMPLATES|RWKV_CPP|RWKV_169M)' skips
    PATH=$venv/bin:$PATH run_junit python -m pytest --junit-xml "$scratch/junit.xml" "$@"
    [[ ${CI:-} == true ]] || return 0
    # The reason is in the element's text. Its attribute lacks it if a whole file was skipped.
    skips=$(tr '\n' ' ' <"$scratch/junit.xml" | sed 's/<skipped/\n&/g; s/<\/skipped>/\n/g')
    if grep -a '^<skipped' <<<"$skips" | grep -avE "$supplied_by_hand"; then
        say "CI allows none of those skips"
        count 0 1 0
    fi
}
