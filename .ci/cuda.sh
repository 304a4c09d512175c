# Part of ./dev: the stages and the command that build CUDA code.

has_nvcc() { command -v "${CUDACXX:-nvcc}" >/dev/null; }
has_gpu() { nvidia-smi --list-gpus &>/dev/null; }

# configure_cuda_tests NAME [CMAKE_ARGUMENT...]
configure_cuda_tests() {
    cmake -S "$root/tests/cuda" -B "$build/cuda/$1" -G Ninja -DCMAKE_BUILD_TYPE=Release \
        -DWEFT_WERROR="${WEFT_WERROR:-ON}" "${@:2}" | { grep SKIPPED || true; }
}

# run_cuda_program FOLDER: tests `weft --device cuda` with that folder's weft-cuda.so.
run_cuda_program() {
    build_main weft
    need_all_python
    WEFT_CUDA_MODULE=$1/weft-cuda.so run_pytest -m cuda tests/reference/cuda_program.py tests/reference/families
}

# weft-cuda.so holds every model and dtype, for sm_80 and sm_90, and a register spill in it is an error.
stage_cuda() {
    has_nvcc || { skip_outside_ci "cuda: there is no nvcc"; return; }
    local targets=80-virtual prefix=$build/cuda/prefix consumer=$build/cuda/consumer
    ! has_gpu || targets=native
    configure_cuda_tests nvcc -DONE_FILE=ON -DCMAKE_CUDA_ARCHITECTURES=$targets \
        -DCMAKE_CUDA_FLAGS_RELEASE="-O0 --keep"  # which leaves the PTX in the build folder
    cmake -S "$root" -B "$build/cuda/weft" -G Ninja -DWEFT_MPI=OFF >/dev/null
    cmake --install "$build/cuda/weft" --prefix "$prefix" >/dev/null
    cmake -S examples/cuda/consumer -B "$consumer" -G Ninja -DCMAKE_PREFIX_PATH="$prefix" \
        -DCMAKE_CUDA_ARCHITECTURES=$targets >/dev/null
    build_targets "$build/cuda/nvcc" all
    build_targets "$consumer" all
    build_main weft weft-cuda
    count 1 0 0
    check awk -f tests/checks/lost_kernels.awk "$build"/cuda/nvcc/*.ptx
    if has_gpu; then
        check "$consumer/on_gpu"
        run_doctest "$build/cuda/nvcc/bin/tests-cuda"
        run_cuda_program "$WEFT_BIN"
    else
        check grep -E "^CUDA: there is (no NVIDIA driver|a driver but no device)" < <("$consumer/on_gpu")
        check grep -E "CUDA: there is (no NVIDIA driver|a driver but no device)" < <("$WEFT_BIN/weft" info --device cuda . 2>&1)
        skip "cuda: it compiles and links, but there is no GPU to run it on"
    fi
}

stage_harness() {
    need_apt "${cpp_packages[@]}" clang libclang-rt-dev
    configure_cuda_tests harness -DHARNESS=ON -DONE_FILE=ON -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
        -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)" \
        -DSANITIZERS="-gline-tables-only -fsanitize=address,alignment,bounds -fno-sanitize-recover=all"
    build_targets "$build/cuda/harness" all
    run_doctest env WEFT_THREAD_ORDER=forward "$build/cuda/harness/bin/tests-cuda"
    run_doctest env WEFT_THREAD_ORDER=shuffled "$build/cuda/harness/bin/tests-cuda"
    run_cuda_program "$build/cuda/harness/bin"
}

# It installs nothing unless it must, so that it works without a network.
gpu_check() {
    has_nvcc || { say "gpu-check needs nvcc, from the CUDA Toolkit"; return 2; }
    has_gpu || { say "gpu-check needs a GPU, and nvidia-smi finds none"; return 2; }
    local configure=(configure_cuda_tests gpu -DCMAKE_CUDA_ARCHITECTURES=native)
    "${configure[@]}" || { need_apt g++ cmake ninja-build libxsimd-dev doctest-dev && "${configure[@]}"; }
    build_targets "$build/cuda/gpu" all
    "$build/cuda/gpu/bin/tests-cuda" --no-intro
    "$build/cuda/gpu/bin/bench-gpu" "$@"
}
