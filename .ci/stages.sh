# Part of ./dev: what each stage of `lint` and `test` does.

avx2="-march=haswell"
avx512="-march=skylake-avx512"
cpu_avx2="avx2,fma,f16c,bmi2"
cpu_avx512="avx512f,avx512bw,avx512cd,avx512dq,avx512vl"

# One build of tests-core for each instruction set. Compiler, xsimd and contraction vary from row to row, so that each
# vector width meets both of each. GCC contracts only from -O2.
declare -A instruction_sets=(
    #              compiler xsimd  the CPU needs           flags
    [x86-64]="     g++      conda  sse2                    -O1 -ffp-contract=off  -march=x86-64"
    [avx2]="       g++      debian $cpu_avx2               -O2 -ffp-contract=fast $avx2"
    [avx2-vnni]="  clang++  conda  $cpu_avx2,avx_vnni      -O1 -ffp-contract=off  $avx2 -mavxvnni"
    [avx512]="     clang++  debian $cpu_avx512             -O1 -ffp-contract=fast $avx512"
    [avx512-vnni]="g++      conda  $cpu_avx512,avx512_vnni -O1 -ffp-contract=off  $avx512 -mavx512vnni"
)

lint_stages=(format python tidy)
quick_stages=(unit checks)
test_stages=("${quick_stages[@]}" programs headers docs package portable reference sanitize cuda harness
    x86-64 avx2 avx2-vnni avx512 avx512-vnni arm)
# These have build folders of their own and no timeouts, so they can run beside the rest.
side_stages=(portable sanitize x86-64 avx2 avx2-vnni avx512 avx512-vnni arm)

run_stage() {
    case $1 in
        checks | headers | package) stage_ctest "$1" ;;
        *) if [[ -v instruction_sets[$1] ]]; then stage_instruction_set "$1"; else "stage_$1"; fi ;;
    esac
}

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
    mapfile -t scripts < <("$venv/bin/ruff" check --show-files | grep '\.py$' | grep -vF "$root/tests/")
    if ((${#scripts[@]})); then check "$venv/bin/mypy" "${scripts[@]}"; fi
}

# Headers are checked through the sources that include them. This also shows that Clang has no warning for any source.
stage_tidy() {
    need_apt clang clang-tidy "${mpi_packages[@]}"
    configure_main
    # The consumer projects' sources are not in the build, so they need the include path.
    check xargs -n 1 -P "$jobs" clang-tidy --quiet -p "$build" --extra-arg-before={-fno-caret-diagnostics,-I"$root/include"} \
        $(printf -- '--extra-arg=-isystem%s ' $(mpicxx --showme:incdirs)) \
        < <(cpp_files | grep '\.cpp$' | grep -v -e '^tests/compile_fail/' -e '^cmake/' -e /cuda/)
    # Clang 14 cannot read the CUDA Toolkit's headers, so it reads the harness's.
    check xargs -P "$jobs" -I FILE clang-tidy --quiet FILE -- -std=c++20 -Iinclude -Itests -Itests/cuda/harness \
        -DWEFT_CLI_NCCL -fno-caret-diagnostics -Wall -Wextra -Wpedantic -Wshadow -Wconversion < <(cpp_files | grep '/cuda/.*\.cpp$')
    # This one refuses the build's -march=native.
    check clang-tidy --quiet cmake/weft_portable_main.cpp -- -std=c++20 -Iinclude -fno-caret-diagnostics \
        -Wall -Wextra -Wpedantic -Wshadow -Wconversion
}

run_suites() {
    local suite
    for suite in "$1"/bin/tests-*; do run_doctest "$suite"; done
}

stage_unit() {
    build_main suites
    run_suites "$build"
}

stage_programs() {
    need_apt "${mpi_packages[@]}"
    build_main all
    count 1 0 0
}

stage_ctest() {
    [[ $1 == checks ]] || need_apt "${mpi_packages[@]}"
    configure_main
    run_junit ctest --test-dir "$build" --label-regex "^$1\$" --parallel "$jobs" --output-on-failure \
        --output-junit "$scratch/junit.xml"
}

stage_docs() {
    need_apt "${cpp_packages[@]}" "${mpi_packages[@]}" clang python3
    check python3 tests/docs/snippets.py
}

stage_reference() {
    local prefix
    need_apt "${mpi_packages[@]}"
    build_main examples drivers
    need_python $(grep -o '^[a-z0-9_]*' requirements-dev.txt)
    if [[ -z ${WEFT_LLAMA_CPP:-} ]]; then
        if prefix=$(need_conda 'llama.cpp=9222=cpu*'); then
            export WEFT_LLAMA_CPP=$prefix/bin
        else
            skip_outside_ci "conda-forge's llama.cpp needs micromamba and a network"
        fi
    fi
    PATH=$venv/bin:$PATH run_junit python -m pytest --junit-xml "$scratch/junit.xml"
}

stage_sanitize() {
    configure_variant sanitize clang++ conda "-O1 -gline-tables-only -fno-omit-frame-pointer -ffp-contract=fast \
-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
    build_targets "$build/variants/sanitize" suites
    export UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=detect_stack_use_after_return=1
    run_suites "$build/variants/sanitize"
}

# run_portable_consumer COMPILER FLAGS KERNEL_SETS CMAKE_ARGUMENT
run_portable_consumer() {
    local folder=$build/portable/$1
    cmake -S tests/portable -B "$folder" -G Ninja -DCMAKE_CXX_COMPILER="$1" -DCMAKE_CXX_FLAGS="$2" \
        -DKERNEL_SETS="${3// /;}" -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)" "$4" >/dev/null
    build_targets "$folder" all
    check_portable_programs "$folder" $3
}

# At -O0 nothing is inlined, so every function that the sets have in common is there for the linker to merge.
stage_portable() {
    if [[ $(uname -m) != x86_64 ]]; then
        skip "portable: this is no x86-64 machine"
        return
    fi
    need_apt "${cpp_packages[@]}" clang qemu-user
    source tests/portable/checks.sh
    cmake -S "$root" -B "$build/portable/weft" -G Ninja >/dev/null
    cmake --install "$build/portable/weft" --prefix "$build/portable/prefix" >/dev/null
    run_portable_consumer g++ -O0 "avx512_vnni avx2 portable" -DWEFT="$root"
    run_portable_consumer clang++ -O2 "portable avx2" -DCMAKE_PREFIX_PATH="$build/portable/prefix"
}

stage_instruction_set() {
    local compiler xsimd needs flags feature
    read -r compiler xsimd needs flags <<<"${instruction_sets[$1]}"
    if [[ $(uname -m) != x86_64 ]]; then
        skip "$1: this is no x86-64 machine"
        return
    fi
    if [[ $1 == avx2-vnni ]] && ! grep -qw avx_vnni /proc/cpuinfo; then
        echo "this CPU lacks AVX-VNNI, so a scalar loop stands in for its one instruction"
        needs=$cpu_avx2 flags=${flags/-mavxvnni/-I$root/include -include $root/tests/support/vnni_stand_in.hpp}
    fi
    configure_variant "$1" "$compiler" "$xsimd" "$flags" -DWEFT_NATIVE=OFF
    for feature in ${needs//,/ }; do
        if ! grep -qw "$feature" /proc/cpuinfo; then
            build_targets "$build/variants/$1" tests/CMakeFiles/tests-core.dir/cpu/{matmul,convolution}_test.cpp.o
            skip "$1: its matmul and convolution compile, but this CPU lacks $feature"
            return
        fi
    done
    build_targets "$build/variants/$1" tests-core
    run_doctest "$build/variants/$1/bin/tests-core"
}

# The kernels' tests, cross-built and run under QEMU. Only the integer products differ between the two sets.
stage_arm() {
    need_apt "${cpp_packages[@]}" g++-aarch64-linux-gnu qemu-user
    local folder=$build/arm
    local compile=(aarch64-linux-gnu-g++ -std=c++20 -Wall -Wextra -Werror -Wno-psabi -Iinclude -Itests -idirafter /usr/include)
    mkdir -p "$folder"
    xargs -L 1 -P "$jobs" "${compile[@]}" -c <<END
-O1 -march=armv8.2-a+dotprod tests/cpu/matmul_test.cpp -o "$folder/dotprod-matmul.o"
-O1 -march=armv8.2-a+dotprod tests/cpu/convolution_test.cpp -o "$folder/dotprod-convolution.o"
-O1 -march=armv8-a tests/cpu/matmul_test.cpp -o "$folder/plain-matmul.o"
-O1 -march=armv8-a tests/expr/expression_test.cpp -o "$folder/plain-expression.o"
-O1 -march=armv8-a tests/cpu/attention_test.cpp -o "$folder/plain-attention.o"
-O1 -march=armv8-a tests/cpu/wkv_test.cpp -o "$folder/plain-wkv.o"
-O0 tests/main.cpp -o "$folder/main.o"
END
    "${compile[@]}" -static "$folder"/{main,plain-*}.o -o "$folder/tests-neon"
    "${compile[@]}" -static "$folder"/{main,dotprod-*}.o -o "$folder/tests-neon-dotprod"
    run_doctest qemu-aarch64 -cpu cortex-a53 "$folder/tests-neon"
    run_doctest qemu-aarch64 -cpu cortex-a76 "$folder/tests-neon-dotprod"
}
