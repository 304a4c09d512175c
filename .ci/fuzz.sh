# Part of ./dev: builds the fuzzer of tests/fuzz beside the sanitized tests, whose weft::compiled it shares, and runs it.

fuzzer=$build/variants/sanitize/bin/fuzzer

# fuzz_dictionary TARGET: the words in the sources of its parsers, and numbers at the edges of the limits.
fuzz_dictionary() {
    local sources
    case $1 in
        chat_template | jinja) sources=(text/template/{*.hpp,jinja/*}) ;;
        tokenizer_json | sentencepiece | wordpiece | world | gguf_vocabulary) sources=(text/tokenizer/{spelling.hpp,files/*}) ;;
        turbomind) sources=(io/turbomind/*) ;;
        npy | calibration_cache) sources=(io/{npy,stored_dtype,calibration_cache}.hpp) ;;
        json_schema | regex | gbnf) sources=(text/grammar/{regex.hpp,gbnf.hpp,json/*}) ;;
        adapter) sources=(llm/checkpoint/adapters/*) ;;
        reply) sources=(text/reply/*) ;;
        state) sources=(llm/runtime/states/{,definitions/}*.hpp io/stored_dtype.hpp) ;;
        *) sources=(io/{stored_dtype,pth,safetensors,gguf}.hpp llm/checkpoint/{,*/}*.hpp models/{,rwkv/}*.hpp nn/family/* nn/layers/*/*) ;;
    esac
    grep -ohE '"[][A-Za-z0-9_.<>|/{}%#=!~+*$-]{2,48}"' "${sources[@]}" | sort -u
    printf '"%s"\n' 0 1 -1 31 33 1024 65536 1048576 16777216 2147483648 4294967296 18446744073709551615 1e38 null \
        true false '\x0a@@ ' '\x0aT ' '\x0aK ' '\xff\xff\xff\x7f' '\xef\xbb\xbf'
}

# run_fuzzer TARGET FOLDER LIBFUZZER_ARGUMENT...: FOLDER keeps the corpus, the log and any finding.
run_fuzzer() {
    local target=$1 folder=$2 status=0
    shift 2
    mkdir -p "$folder/$target"
    (cd "$root/include/weft" && fuzz_dictionary "$target") >"$folder/$target.dict"
    (
        # Each input is written out as files. A small quarantine keeps the fuzzer's own memory far from the limit.
        [[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm
        export UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=quarantine_size_mb=32:malloc_context_size=2
        "$fuzzer" --target="$target" --seeds="$folder/$target" &&
            "$fuzzer" --target="$target" -dict="$folder/$target.dict" -max_len=16384 -timeout=10 -rss_limit_mb=2048 \
                -artifact_prefix="$folder/$target-" -print_final_stats=1 -print_funcs=0 -mutate_depth=2 \
                -entropic=0 "$@" "$folder/$target"
    ) >"$folder/$target.log" 2>&1 || status=$?
    if ((status != 0)); then grep -av '^#' "$folder/$target.log" | tail -n 80; fi
    awk -v target="$target" '/^#.*DONE/ { edges = $4 } /^Done/ { runs = $2; seconds = $5 } /ran_to_the_end/ { whole = $2 }
        END { printf "%-18s %4d s %9d runs %8d to the end %6d edges\n", target, seconds, runs, whole, edges }' \
        "$folder/$target.log"
    return "$status"
}

# fuzz [TARGET|all] [SECONDS]: one target for each job at a time.
fuzz() {
    local targets optimised_parts=
    build_sanitized fuzzer
    targets=$("$fuzzer" --list)
    if [[ ${1:-all} != all ]]; then
        grep -qxF -- "$1" <<<"$targets" || { say "there is no target $1; choose from all" $targets; exit 2; }
        targets=$1
    fi
    [[ ${2:-60} =~ ^[1-9][0-9]*$ ]] || { say "SECONDS is $2, but must be a whole number above 0"; exit 2; }
    export root fuzzer
    export -f fuzz_dictionary run_fuzzer
    xargs -P "$jobs" -I {} bash -c 'run_fuzzer "$@"' fuzz {} "$build/fuzz" -max_total_time="${2:-60}" \
        <<<"$targets" || return 1
}

# From the seeds alone. It may run at idle priority, where an input's wall time says nothing.
stage_fuzz() {
    local target targets
    build_sanitized fuzzer
    targets=$("$fuzzer" --list)
    for target in $targets; do check run_fuzzer "$target" "$scratch" -seed=1 -runs=500 -timeout=600; done
}
