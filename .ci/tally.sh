# Part of ./dev: runs stages, and adds up what their test runners count.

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

# run_counted STAGE: leaves its counts and its line of the summary in its own folder, which the caller has made.
run_counted() {
    local scratch=$scratch/$1 status failed wall user system TIMEFORMAT='%0R %0U %0S'
    echo "== $1"
    count 0 0 0
    set +e  # not `|| status=$?`, which would turn off -e inside the stage too
    { time { (set -e; run_stage "$1") 2>&3 3>&-; status=$?; }; } 3>&2 2>"$scratch/times"
    set -e
    ((status == 0)) || count 0 1 0
    read -r _ failed _ < <(totals "$scratch/counts")
    read -r wall user system < <(tail -n 1 "$scratch/times")
    if ((failed == 0)); then status=ok; else status=FAILED; fi
    printf '%-12s %-6s %4d s, %4d s of CPU\n' "$1" "$status" "$wall" $((user + system)) | tee "$scratch/summary"
}

# run_when_idle STAGE...: runs those that nobody has taken yet, on cores that nothing else wants.
# The log of one that fails is shown at once.
run_when_idle() {
    local stage self=$BASHPID
    trap - INT QUIT  # a background job would ignore them
    chrt --idle --pid 0 "$self" 2>/dev/null || renice -n 19 -p "$self" >/dev/null || true
    for stage; do
        mkdir "$scratch/$stage" 2>/dev/null || continue
        run_counted "$stage" >"$scratch/$stage/log" 2>&1
        if grep -q FAILED "$scratch/$stage/summary"; then cat "$scratch/$stage/log"; else cat "$scratch/$stage/summary"; fi
    done
}

# run_stages STAGE...: runs them all, even after a failure, and fails if any did. Those in $side_stages fill the time in
# which the others wait for a download, a link or a test on one core, and are shown afterwards.
run_stages() {
    local stage passed failed skipped main=() side=() optimise_all=OFF
    for stage; do
        [[ " ${lint_stages[*]} ${test_stages[*]} ${other_stages[*]} " == *" $stage "* ]] ||
            { say "there is no stage $stage"; usage >&2; exit 2; }
        [[ " ${main[*]} ${side[*]} " != *" $stage "* ]] || continue
        if ((jobs > 1 && $# > 1)) && [[ " ${side_stages[*]} " == *" $stage "* ]]; then side+=("$stage"); else main+=("$stage"); fi
    done
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$root"
    if ((${#side[@]})); then  # two, so that they fill each other's gaps once the main stages are over
        run_when_idle "${side[@]}" &
        run_when_idle "${side[@]}" &
    fi
    for stage in "${main[@]}"; do
        mkdir "$scratch/$stage"
        run_counted "$stage"
    done
    if ((${#side[@]})); then echo "== waiting for ${side[*]}"; fi
    wait
    for stage in "${side[@]}"; do
        grep -qs FAILED "$scratch/$stage/summary" || cat "$scratch/$stage/log" || true
    done
    echo "== summary"
    for stage in "${main[@]}" "${side[@]}"; do
        cat "$scratch/$stage/summary" 2>/dev/null || { echo "$stage FAILED: it was killed"; count 0 1 0; }
    done
    count 0 0 0
    read -r passed failed skipped < <(totals "$scratch/counts" "$scratch"/*/counts)
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0))
}
