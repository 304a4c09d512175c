# Part of ./dev: builds the Python package, installs it into the build folder, and checks and tests it there.

# For this CPU alone, with the main build's weft::compiled. Its objects come first in the link, so their optimised
# kernels are the ones that run, whatever the flags here.
install_python_package() {
    local objects
    objects=$(find "$build/CMakeFiles/weft_compiled_native.dir" -name '*.o' | paste -sd ';')
    rm -rf "$build/python/site"
    CMAKE_BUILD_PARALLEL_LEVEL=$jobs compiling "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --no-build-isolation --no-deps --target "$build/python/site" "$root" \
        --config-settings={build-dir="$build/python/tree",cmake.define.{WEFT_PYTHON_SETS=native,WEFT_PYTHON_OBJECTS="$objects"}} \
        --config-settings=cmake.define.{WEFT_WERROR="${WEFT_WERROR:-ON}",CMAKE_CXX_FLAGS_RELEASE="-O0 -DNDEBUG"} \
        --config-settings=cmake.define.CMAKE_UNITY_BUILD{=ON,_BATCH_SIZE=0} \
        --config-settings=cmake.define.CMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)"
}

tidy_python_package() {
    local nanobind python
    nanobind=$("$venv/bin/python" -m nanobind --include_dir)
    python=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    find "$root/examples/python/src" -name '*.cpp' | sort |
        sed 's|.*|#include "&"  // NOLINT(bugprone-suspicious-include)|' >"$scratch/bindings.cpp"
    compiling clang-tidy --quiet --config-file="$root/.clang-tidy" --header-filter=/examples/python/ \
        "$scratch/bindings.cpp" -- -std=c++20 -I"$root/include" -isystem "$nanobind" -isystem "$python" \
        -DWEFT_COMPILED -fno-caret-diagnostics -Wall -Wextra -Wpedantic -Wshadow -Wconversion
}

stage_bindings() {
    need_apt python3-dev clang clang-tidy qemu-user
    need_python nanobind scikit_build_core mypy pytest gguf huggingface_hub numpy torch transformers peft
    build_main weft_compiled_native
    install_python_package
    check tidy_python_package
    check "$venv/bin/mypy" examples/python/weft bench/python_*.py
    PYTHONPATH=$build/python/site run_pytest tests/python
}
