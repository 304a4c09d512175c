# Part of ./dev: what each stage of `test` does.

avx2="-march=haswell"
avx512="-march=skylake-avx512"
cpu_avx2="avx2,fma,f16c,bmi2"
cpu_avx512="avx512f,avx512bw,avx512cd,avx512dq,avx512vl"

# Clang's optimiser with its quickest instruction selector. Its fast register allocator miscompiles landing pads.
light_clang="-O1 -mllvm -fast-isel \
-mllvm -experimental-debug-variable-locations=false -Wno-unused-command-line-argument"

kernel_tests='*/tests/cpu/*,*/tests/expr/expression_test.cpp'

# One build of tests-kernels for each instruction set; the portable kernels have theirs in `tsan`. Compiler, xsimd and
# contraction vary from row to row. GCC contracts only from -O2.
declare -A instruction_sets=(
    #              compiler xsimd  the CPU needs           flags
    [avx2]="       g++      debian $cpu_avx2               -O2 -ffp-contract=fast $avx2"
    [avx2-vnni]="  clang++  conda  $cpu_avx2,avx_vnni      -O1 -ffp-contract=fast $avx2 -mavxvnni"
    [avx512]="     clang++  debian $cpu_avx512             -O1 -ffp-contract=fast $avx512"
    [avx512-vnni]="g++      conda  $cpu_avx512,avx512_vnni -O1 -ffp-contract=off  $avx512 -mavx512vnni"
)

lint_stages=(format python tidy)
quick_stages=(unit checks)
test_stages=("${quick_stages[@]}" programs headers docs package reference bindings cuda harness
    sanitize tsan avx2 arm avx2-vnni avx512 fuzz avx512-vnni portable)

run_stage() {
    case $1 in
        checks | package) stage_ctest "$1" ;;
        *) if [[ -v instruction_sets[$1] ]]; then stage_instruction_set "$1"; else "stage_$1"; fi ;;
    esac
}

# run_test_file FILE [DOCTEST_FLAG...]
run_test_file() {
    [[ -f $1 ]] || { say "there is no file $1"; exit 2; }
    local name optimise_all=OFF
    name=test-$(realpath --relative-to="$root/tests" "$1" | cut -d / -f 1)-$(basename "$1" _test.cpp)
    build_main "$name"
    exec "$WEFT_BIN/$name" --no-intro "${@:2}"
}

stage_unit() {
    build_main tests-all
    run_doctest "$WEFT_BIN/tests-all"
}

stage_programs() {
    need_apt "${mpi_packages[@]}"
    build_main all
    count 1 0 0
}

stage_ctest() {
    [[ $1 == checks ]] || need_apt git "${mpi_packages[@]}"
    configure_main
    run_junit in_turn "$build/ctest.lock" ctest --test-dir "$build" --label-regex "^$1\$" --parallel "$jobs" \
        --output-on-failure --output-junit "$scratch/junit.xml"
}

# With WEFT_COMPILED a header includes less, so that is the stricter check.
stage_headers() {
    need_apt "${cpp_packages[@]}" "${mpi_packages[@]}" clang python3
    local flags
    mapfile -t flags < <(clang_flags)
    run_tallied compiling python3 tests/checks/headers_alone.py include "$jobs" "${flags[@]}" -march=native -Werror \
        -DWEFT_COMPILED
}

stage_docs() {
    need_apt "${cpp_packages[@]}" "${mpi_packages[@]}" clang python3
    check compiling python3 tests/docs/snippets.py
    check python3 tests/docs/public_names.py
}

stage_reference() {
    local prefix
    need_apt "${mpi_packages[@]}"
    build_main examples drivers
    need_all_python
    WEFT_LLAMA_CPP_SOURCE=${WEFT_LLAMA_CPP_SOURCE:-$(need_source llama_cpp_python 0.3.38)/vendor/llama.cpp}
    export WEFT_LLAMA_CPP_SOURCE
    if [[ -z ${WEFT_LLAMA_CPP:-} ]]; then
        if prefix=$(need_conda 'llama.cpp=9222=cpu*'); then
            export WEFT_LLAMA_CPP=$prefix/bin
        else
            skip_outside_ci "conda-forge's llama.cpp needs micromamba and a network"
        fi
    fi
    run_pytest
}

# build_sanitized TARGET...: `sanitize` and `fuzz` share the folder.
build_sanitized() {
    configure_variant sanitize clang++ conda "$light_clang -gline-tables-only -fno-omit-frame-pointer -ffp-contract=off \
-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS" \
        -DWEFT_FUZZ=ON -DWEFT_OPTIMISED_PARTS="${optimised_parts-kernels;models}"
    build_targets "$build/variants/sanitize" "$@"
}

stage_sanitize() {
    build_sanitized tests-all
    export UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=detect_stack_use_after_return=1
    run_doctest "$build/variants/sanitize/bin/tests-all"
}

# run_under_tsan PROGRAM [DOCTEST_FLAG...]: with no -march, because TSan does not see an access of more than 16 bytes.
run_under_tsan() {
    local runtime fixed_addresses=()  # it fails in a widely randomised address space
    if setarch -R true 2>/dev/null; then fixed_addresses=(setarch -R); fi
    need_apt clang libclang-rt-dev
    # Clang would link TSan's operator new too, but the tests have their own.
    runtime=$(clang++ -print-file-name="libclang_rt.tsan-$(uname -m).a")
    configure_variant tsan clang++ conda "$light_clang -gline-tables-only -ffp-contract=off -fsanitize=thread" \
        -DWEFT_NATIVE=OFF -DWEFT_OPTIMISED_PARTS=kernels \
        -DCMAKE_EXE_LINKER_FLAGS="-fno-sanitize-link-runtime -rdynamic -Wl,--whole-archive,$runtime,--no-whole-archive"
    build_targets "$build/variants/tsan" "$1"
    TSAN_OPTIONS=halt_on_error=1 run_doctest "${fixed_addresses[@]}" "$build/variants/tsan/bin/$1" "${@:2}"
}

# The kernels' tests, which here are also the test of the portable kernels, and any other whose name has threads or ranks.
stage_tsan() {
    run_under_tsan tests-threaded --source-file="$kernel_tests"
    run_under_tsan tests-threaded --source-file-exclude="$kernel_tests" --test-case='*thread*,*rank*,followers *'
}

stage_tsan-all() { run_under_tsan tests-all; }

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
    if [[ $1 == avx2 ]] && grep -qw avx2 /proc/cpuinfo && ! grep -qwE 'avx512f|avx_vnni' /proc/cpuinfo; then
        echo "this is the CPU's best set, so the main build is this build"
        build_main tests-all
        run_doctest "$WEFT_BIN/tests-all" --source-file="$kernel_tests"
        return
    fi
    if [[ $1 == avx2-vnni ]] && ! grep -qw avx_vnni /proc/cpuinfo; then
        echo "this CPU lacks AVX-VNNI, so a scalar loop stands in for its one instruction"
        needs=$cpu_avx2 flags=${flags/-mavxvnni/-I$root/include -include $root/tests/support/vnni_stand_in.hpp}
    fi
    configure_variant "$1" "$compiler" "$xsimd" "$flags" -DWEFT_NATIVE=OFF
    for feature in ${needs//,/ }; do
        if ! grep -qw "$feature" /proc/cpuinfo; then
            build_targets "$build/variants/$1" test-cpu-{matmul,convolution}
            skip "$1: its matmul and convolution compile, but this CPU lacks $feature"
            return
        fi
    done
    build_targets "$build/variants/$1" tests-kernels
    run_doctest "$build/variants/$1/bin/tests-kernels"
}

# The kernels' tests, cross-built and run under QEMU. Only the integer products differ between the two sets.
stage_arm() {
    need_apt "${cpp_packages[@]}" g++-aarch64-linux-gnu qemu-user
    local folder=$build/arm
    local compile=(aarch64-linux-gnu-g++ -std=c++20 -Wall -Wextra -Werror -Wno-psabi -Iinclude -Itests -idirafter /usr/include)
    mkdir -p "$folder"
    awk -f tests/join.awk "$root"/tests/cpu/*/{matmul,convolution}_test.cpp >"$folder/dotprod.cpp"
    awk -f tests/join.awk "$root"/tests/{cpu/*/{matmul,attention,wkv},expr/expression}_test.cpp >"$folder/plain.cpp"
    xargs -L 1 -P "$jobs" "${compile[@]}" -c <<END
-O1 -march=armv8-a "$folder/plain.cpp" -o "$folder/plain.o"
-O1 -march=armv8.2-a+dotprod "$folder/dotprod.cpp" -o "$folder/dotprod.o"
-O0 tests/main.cpp -o "$folder/main.o"
END
    "${compile[@]}" -static "$folder"/{plain,main}.o -o "$folder/tests-neon"
    "${compile[@]}" -static "$folder"/{dotprod,main}.o -o "$folder/tests-neon-dotprod"
    run_doctest qemu-aarch64 -cpu cortex-a53 "$folder/tests-neon"
    run_doctest qemu-aarch64 -cpu cortex-a76 "$folder/tests-neon-dotprod"
}
