# Part of ./dev: has CTest run the stages side by side, and sums them up.

results=$build/stages  # a folder for each stage, with its log and its counts

# These have timeouts, or threads that spin while they wait, so they run one at a time. The rest run at idle priority,
# on cores that those leave free. Within each list, stages start in this order, so that short ones fill the last gaps.
foreground_stages=(programs unit reference bindings harness package)
background_stages=(sanitize cuda tidy tsan tsan-all avx2 avx512-vnni arm avx512 avx2-vnni headers portable fuzz checks
    python docs format)
declare -A starts_after=([fuzz]=sanitize)  # it would only wait for that stage's build folder

is_among() { [[ " ${*:2} " == *" $1 "* ]]; }

# run_counted STAGE: leaves its log, its counts and its line of the summary in its folder, and fails if it did.
run_counted() {
    local scratch=$results/$1 optimise_all=OFF verdict=ok failed wall user system TIMEFORMAT='%0R %0U %0S'
    cd "$root"
    mkdir -p "$scratch"
    count 0 0 0
    set +e  # not `||`, which would turn off -e inside the stage too
    { time { (set -e; run_stage "$1") 2>&1 | tee "$scratch/log"; }; } 2>"$scratch/times"
    (($? == 0)) || count 0 1 0
    set -e
    read -r _ failed _ < <(totals "$scratch/counts")
    read -r wall user system < <(tail -n 1 "$scratch/times")
    ((failed == 0)) || verdict=FAILED
    printf '%-12s %-6s %4d s, %4d s of CPU\n' "$1" "$verdict" "$wall" $((user + system)) >"$scratch/summary"
    ((failed == 0))
}

# describe_stages STAGE...: prints a CTestTestfile.cmake with a test for each.
describe_stages() {
    local stage rank=100 idle="nice -n 19"
    if chrt --idle 0 true 2>/dev/null; then idle="chrt --idle 0"; fi
    for stage in "${foreground_stages[@]}" "${background_stages[@]}"; do
        is_among "$stage" "$@" || continue
        if is_among "$stage" "${foreground_stages[@]}"; then
            echo "add_test($stage bash [[$root/dev]] stage $stage)"
            echo "set_tests_properties($stage PROPERTIES RESOURCE_LOCK foreground)"
        else
            echo "add_test($stage $idle bash [[$root/dev]] stage $stage)"
        fi
        echo "set_tests_properties($stage PROPERTIES COST $((--rank)) DEPENDS \"${starts_after[$stage]:-}\")"
    done
}

# run_stages STAGE...: runs them all, even after a failure, and fails if any did.
run_stages() {
    local stage passed failed skipped counts=()
    for stage; do
        is_among "$stage" "${foreground_stages[@]}" "${background_stages[@]}" ||
            { say "there is no stage $stage"; usage >&2; exit 2; }
        rm -rf "${results:?}/$stage"
    done
    export WEFT_BUILD_DIR=$build  # CTest starts a stage in another folder
    if (($# == 1)); then
        bash "$root/dev" stage "$1" || true
    else
        need_apt "${cpp_packages[@]}"
        rm -rf "$results/Testing"  # or the stages that failed last time would go first
        mkdir -p "$results"
        describe_stages "$@" >"$results/CTestTestfile.cmake"
        export OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4  # a peer's idle threads must leave their core free
        say "each stage writes its output to $results/STAGE/log"
        ctest --test-dir "$results" --parallel $((jobs > 1 ? 3 : 1)) --output-on-failure || true
    fi
    echo "== summary"
    for stage; do
        mkdir -p "$results/$stage"
        counts+=("$results/$stage/counts")
        if [[ ! -e $results/$stage/summary ]]; then
            echo "$stage FAILED: it was killed" >"$results/$stage/summary"
            scratch=$results/$stage count 0 1 0
        fi
        cat "$results/$stage/summary"
        grep -as '^SKIPPED' "$results/$stage/log" | sed 's/^/    /' || true
    done
    read -r passed failed skipped < <(totals "${counts[@]}")
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0))
}
