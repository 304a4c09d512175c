# Part of ./dev: the stages of `lint`.

cpp_files() { find cmake include tests examples bench -name '*.[ch]pp' -not -path '*/build/*' | sort; }

stage_format() {
    need_apt clang-format
    check xargs clang-format --dry-run --Werror < <(cpp_files)
}

stage_python() {
    local scripts
    need_python ruff mypy "${script_packages[@]}"
    check "$venv/bin/ruff" format --check
    check "$venv/bin/ruff" check
    mapfile -t scripts < <("$venv/bin/ruff" check --show-files | grep '\.py$' |
        grep -vF -e "$root/tests/" -e "$root/examples/python/" -e "$root/bench/python")
    if ((${#scripts[@]})); then check "$venv/bin/mypy" "${scripts[@]}"; fi
}

# clang_flags: prints the flags with which Clang reads any source here. Clang 14 cannot read the CUDA Toolkit's headers,
# so it reads the harness's.
clang_flags() {
    printf '%s\n' -std=c++20 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -I"$root"/{include,tests,tests/cuda/harness}
    printf -- '-isystem%s\n' /usr/include/eigen3 $(mpicxx --showme:incdirs)
}

# tidy FILE [FLAG...]: a finding in a joined file is reported at its place in the source.
tidy() {
    local flags
    mapfile -t flags < <(clang_flags)
    compiling clang-tidy --quiet --config-file="$root/.clang-tidy" "$1" -- "${flags[@]}" -fno-caret-diagnostics "${@:2}" |
        awk -v joined="$1" '
            FILENAME == joined && /^#line / { line = $2; split($0, quoted, "\""); next }
            FILENAME == joined { if (line) place[FNR] = quoted[2] ":" line++; next }
            index($0, joined ":") == 1 && (($0 = substr($0, length(joined) + 2)) + 0) in place {
                $0 = place[$0 + 0] substr($0, index($0, ":"))
            }
            { print }' "$1" -
}

# Headers are checked through the sources that include them. This also shows that Clang has no warning for any source.
# Nearly all of the time goes on headers and their templates, so the sources are joined into two files.
stage_tidy() {
    need_apt "${cpp_packages[@]}" clang clang-tidy "${mpi_packages[@]}"
    local file cpu=() cuda=() alone=()
    for file in $(cpp_files); do
        case $file in
            *.hpp | tests/compile_fail/* | examples/python/*) ;;  # the last has its own stage
            cmake/weft_* | tests/main.cpp | tests/support/* | tests/cuda/harness/*) alone+=("$root/$file") ;;
            tests/cuda/cpu_models.cpp) cpu+=("$root/$file") ;;
            */cuda/*) cuda+=("$root/$file") ;;
            *) cpu+=("$root/$file") ;;
        esac
    done
    awk -f tests/join.awk "${cpu[@]}" >"$scratch/cpu.cpp"
    awk -f tests/join.awk "${cuda[@]}" >"$scratch/cuda.cpp"
    check tidy "$scratch/cpu.cpp" -march=native -O2 -DNDEBUG -DWEFT_CLI_MPI -DOMPI_SKIP_MPICXX \
        -Wno-pragma-clang-attribute &  # one around includes finds them included already
    ((jobs > 1)) || wait
    check tidy "$scratch/cuda.cpp" -DWEFT_CLI_NCCL
    check tidy "$root/examples/cli/terminal/line_editor.cpp" -DWEFT_CLI_LIBEDIT  # whose names would clash in a joined file
    for file in "${alone[@]}"; do check tidy "$file"; done
    wait
}
