# Part of ./dev: configures and builds the main tree and its variants.

build=$(realpath -m "${WEFT_BUILD_DIR:-$root/build}")
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export WEFT_BIN=$build/bin

# configure FOLDER FLAGS [CMAKE_ARGUMENT...]
configure() {
    local folder=$1 flags=$2 generator=()
    shift 2
    need_apt "${cpp_packages[@]}"
    [[ -e $folder/CMakeCache.txt ]] || generator=(-G Ninja)
    in_turn "$folder/lock" cmake -S "$root" -B "$folder" "${generator[@]}" \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="$flags" \
        -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)" \
        -DWEFT_BUILD_EXAMPLES=ON -DWEFT_BUILD_TESTS=ON -DWEFT_BUILD_BENCH=ON -DWEFT_WERROR="${WEFT_WERROR:-ON}" \
        -DWEFT_OPTIMISE_ALL="${optimise_all:-ON}" "$@" >/dev/null
}

configure_main() { configure "$build" "-O2 -DNDEBUG"; }

# compiling COMMAND...: huge pages save Clang time. Tests run without them, as users' programs do.
compiling() { GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864 "$@"; }

# build_targets FOLDER TARGET...
build_targets() { in_turn "$1/lock" compiling cmake --build "$1" --parallel "$jobs" --target "${@:2}"; }

build_main() {
    configure_main
    build_targets "$build" "$@"
}

# configure_variant NAME COMPILER debian|conda FLAGS [CMAKE_ARGUMENT...]: the third argument chooses the xsimd.
configure_variant() {
    local folder=$build/variants/$1 compiler=$2 xsimd=$3 flags=$4 prefix where=(-Uxsimd_DIR)
    shift 4
    [[ $compiler != clang++ ]] || need_apt clang libclang-rt-dev
    if [[ $xsimd == conda ]]; then
        if prefix=$(need_conda xsimd=14.2.0); then
            where=(-Dxsimd_DIR="$(dirname "$(find "$prefix" -name xsimdConfig.cmake)")")
        else
            skip_outside_ci "conda-forge's xsimd needs micromamba and a network; this build uses the system's"
        fi
    fi
    configure "$folder" "$flags" -DCMAKE_CXX_COMPILER="$compiler" -DWEFT_MPI=OFF -DWEFT_CUDA=OFF \
        -DWEFT_BUILD_EXAMPLES=OFF "${where[@]}" "$@"
}
