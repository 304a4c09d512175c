# Part of ./dev: builds the Python package, installs it into the build folder, and checks and tests it there.

# For this CPU alone, with the main build's models. Those come first in the link, so their optimised kernels are the
# ones that run, whatever the flags here.
install_python_package() {
    local models
    models=$(find "$build/examples/CMakeFiles/weft_models.dir" -name '*.o' | paste -sd ';')
    rm -rf "$build/python/site"
    CMAKE_BUILD_PARALLEL_LEVEL=$jobs compiling "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --no-build-isolation --no-deps --target "$build/python/site" "$root" \
        --config-settings={build-dir="$build/python/tree",cmake.define.{WEFT_PYTHON_SETS=native,WEFT_PYTHON_MODELS="$models"}} \
        --config-settings=cmake.define.{WEFT_WERROR="${WEFT_WERROR:-ON}",CMAKE_CXX_FLAGS_RELEASE="-O0 -DNDEBUG"} \
        --config-settings=cmake.define.CMAKE_UNITY_BUILD{=ON,_BATCH_SIZE=0} \
        --config-settings=cmake.define.CMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)"
}

tidy_python_package() {
    local nanobind python
    nanobind=$("$venv/bin/python" -m nanobind --include_dir)
    python=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    # models.cpp only repeats two lines of examples/models/models.cpp.
    find "$root/examples/python/src" -name '*.cpp' -not -name models.cpp | sort |
        sed 's|.*|#include "&"  // NOLINT(bugprone-suspicious-include)|' >"$scratch/bindings.cpp"
    compiling clang-tidy --quiet --config-file="$root/.clang-tidy" --header-filter=/examples/python/ \
        "$scratch/bindings.cpp" -- -std=c++20 -I"$root/include" -isystem "$nanobind" -isystem "$python" \
        -fno-caret-diagnostics -Wall -Wextra -Wpedantic -Wshadow -Wconversion
}

stage_bindings() {
    need_apt python3-dev clang clang-tidy qemu-user
    need_python nanobind scikit_build_core mypy pytest gguf huggingface_hub numpy torch
    build_main weft_models
    install_python_package
    check tidy_python_package
    check "$venv/bin/mypy" examples/python/weft bench/python_overhead.py
    PYTHONPATH=$build/python/site run_junit "$venv/bin/python" -m pytest tests/python --junit-xml "$scratch/junit.xml"
}
