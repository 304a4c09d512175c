# Builds and runs a consumer of the checkout at WEFT, in the folder WORK. WAY says how the consumer gets weft.
cmake_minimum_required(VERSION 3.22)

set(consumer "${CMAKE_CURRENT_LIST_DIR}/consumer")
set(configure "${CMAKE_COMMAND}" -G "${GENERATOR}" "-DCMAKE_CXX_COMPILER=${COMPILER}" --no-warn-unused-cli)
set(prefix "${WORK}/moved prefix")
set(only_xsimd -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON -DWEFT_pcre2_LIBRARY=OFF -DWEFT_utf8proc_LIBRARY=OFF)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ECHO STDOUT COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Installs where only xsimd is to be found, then moves the result: neither may matter to a consumer.
function(install_weft)
  run(${configure} -S "${WEFT}" -B "${WORK}/weft" ${only_xsimd} -DWEFT_MPI=OFF -DWEFT_CUDA=OFF)
  run("${CMAKE_COMMAND}" --install "${WORK}/weft" --prefix "${WORK}/prefix")
  file(RENAME "${WORK}/prefix" "${prefix}")
endfunction()

function(build_consumer source)
  run(${configure} -S "${source}" -B "${WORK}/build" "-DCMAKE_PREFIX_PATH=${prefix}" -DWAY=${WAY} -DVERSION=${VERSION} ${ARGN})
  run("${CMAKE_COMMAND}" --build "${WORK}/build" --parallel 1)
endfunction()

file(REMOVE_RECURSE "${WORK}")
file(MAKE_DIRECTORY "${WORK}")

if(WAY STREQUAL "example")
  install_weft()
  build_consumer("${WEFT}/examples/find_package" ${only_xsimd})
  run("${WORK}/build/app")
elseif(WAY STREQUAL "missing_dependency")
  install_weft()
  execute_process(
    COMMAND ${configure} -S "${consumer}" -B "${WORK}/build" "-DCMAKE_PREFIX_PATH=${prefix}" -DWAY=archive
            -DWEFT_pcre2_LIBRARY=OFF
    RESULT_VARIABLE status ERROR_VARIABLE output)
  if(status EQUAL 0 OR NOT output MATCHES "weft::llm needs PCRE2")
    message(FATAL_ERROR "a missing PCRE2 was not named:\n${output}")
  endif()
elseif(WAY STREQUAL "compiled_flags")
  install_weft()
  run("${CMAKE_COMMAND}" -G Ninja "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_PREFIX_PATH=${prefix}"
      -S "${CMAKE_CURRENT_LIST_DIR}/compiled_flags" -B "${WORK}/build" -DCMAKE_CXX_FLAGS=-DFROM_THE_PROJECT)
  include("${CMAKE_CURRENT_LIST_DIR}/compiled_flags/check.cmake")
elseif(WAY STREQUAL "mpi")
  install_weft()
  build_consumer("${CMAKE_CURRENT_LIST_DIR}/mpi_consumer" ${only_xsimd})
  set(ENV{OMPI_ALLOW_RUN_AS_ROOT} 1)
  set(ENV{OMPI_ALLOW_RUN_AS_ROOT_CONFIRM} 1)
  run(mpirun --oversubscribe --timeout 120 -n 3 "${WORK}/build/uses_mpi")
elseif(WAY STREQUAL "missing_mpi")
  install_weft()
  execute_process(
    COMMAND ${configure} -S "${CMAKE_CURRENT_LIST_DIR}/mpi_consumer" -B "${WORK}/build" "-DCMAKE_PREFIX_PATH=${prefix}"
            -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
    RESULT_VARIABLE status ERROR_VARIABLE output)
  if(status EQUAL 0 OR NOT output MATCHES "weft::mpi needs MPI")
    message(FATAL_ERROR "a missing MPI was not named:\n${output}")
  endif()
else()
  # The consumer and its copy of weft are outside the checkout, so that no relative path can lead back to it.
  execute_process(COMMAND mktemp -d OUTPUT_VARIABLE WORK OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(COPY "${consumer}" DESTINATION "${WORK}")
  if(WAY STREQUAL "archive")
    run(${configure} -S "${WEFT}" -B "${WORK}/weft" ${only_xsimd} -DWEFT_MPI=OFF -DWEFT_CUDA=OFF)
    run("${CMAKE_COMMAND}" --build "${WORK}/weft" --target package)
    file(ARCHIVE_EXTRACT INPUT "${WORK}/weft/weft-${VERSION}.tar.gz" DESTINATION "${WORK}/un packed")
    file(REMOVE_RECURSE "${WORK}/weft")
    set(prefix "${WORK}/un packed/weft-${VERSION}")
    file(STRINGS "${prefix}/share/doc/weft/LICENSE" licence LIMIT_COUNT 1)
    if(NOT licence STREQUAL "MIT License")
      message(FATAL_ERROR "the archive's licence starts with ${licence}")
    endif()
  elseif(WAY STREQUAL "fetch_content")  # a repository of the files as they are, committed or not
    file(COPY "${WEFT}/CMakeLists.txt" "${WEFT}/cmake" "${WEFT}/include" "${WEFT}/LICENSE"
      "${WEFT}/CHANGELOG.md" DESTINATION "${WORK}/repository")
    set(git git -C "${WORK}/repository" -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false)
    run(${git} init --quiet --initial-branch=release)
    run(${git} add .)
    run(${git} commit --quiet --message=weft)
    set(WEFT "file://${WORK}/repository")
  endif()
  build_consumer("${WORK}/consumer" "-DWEFT=${WEFT}")
  if(WAY STREQUAL "add_subdirectory")
    run("${WORK}/build/uses_weft" ${VERSION})
  else()
    run("${WORK}/build/runs_model" ${VERSION} "${WORK}/model")
  endif()
  file(REMOVE_RECURSE "${WORK}")
endif()
