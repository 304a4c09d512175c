cmake_minimum_required(VERSION 3.22)

file(READ include/weft/core/version.hpp weft_version_header)
string(REGEX MATCH "MAJOR ([0-9]+)[^0-9]+MINOR ([0-9]+)[^0-9]+PATCH ([0-9]+)" _ "${weft_version_header}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/weft/core/version.hpp)
project(weft
  VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3}
  DESCRIPTION "Header-only C++20 tensors, SIMD kernels and language models"
  LANGUAGES CXX)

option(WEFT_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_BUILD_EXAMPLES "Build the weft program and the examples" OFF)
option(WEFT_BUILD_TESTS "Build the tests" OFF)
option(WEFT_BUILD_BENCH "Build the benchmarks" OFF)
option(WEFT_MPI "Look for MPI, for weft::mpi and the weft program" ON)
option(WEFT_CUDA "Look for the CUDA Toolkit, for weft::cuda and the weft program" ON)
option(WEFT_NATIVE "Build weft's own programs for this CPU" ON)
option(WEFT_OPTIMISE_ALL "Optimise even those of weft's own programs that tests only build, or run briefly" ON)
option(WEFT_WERROR "Make warnings in weft's own programs errors" OFF)

include(GNUInstallDirs)
set(weft_wants_mpi ${WEFT_MPI})
set(weft_wants_cuda ${WEFT_CUDA})
include(cmake/weft_dependencies.cmake)
if(weft_weft_MISSING)
  message(FATAL_ERROR "weft needs ${weft_weft_MISSING}")
endif()

# Every target exists. One whose dependency is absent is an error only for a program that links it.
foreach(component weft io llm mpi cuda nccl)
  add_library(weft_${component} INTERFACE)
  add_library(weft::${component} ALIAS weft_${component})
  set_target_properties(weft_${component} PROPERTIES EXPORT_NAME ${component})
  if(weft_${component}_MISSING)
    message(STATUS "weft::${component} cannot be linked without ${weft_${component}_MISSING}")
  endif()
endforeach()
target_compile_features(weft_weft INTERFACE cxx_std_20)
target_include_directories(weft_weft INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(weft_weft INTERFACE weft::detail::xsimd Threads::Threads)
target_link_libraries(weft_io INTERFACE weft::weft nlohmann_json::nlohmann_json)
target_link_libraries(weft_llm INTERFACE weft::io weft::detail::pcre2 weft::detail::utf8proc)
target_link_libraries(weft_mpi INTERFACE weft::weft MPI::MPI_CXX)
target_link_libraries(weft_cuda INTERFACE weft::weft CUDA::cublas)
# The numbers are warnings about GCC's pragmas and attributes, and about loops over no axes.
target_compile_options(weft_cuda INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr;--extended-lambda;-diag-suppress=128,186,1674,1675>")
target_link_libraries(weft_nccl INTERFACE weft::cuda weft::detail::nccl)
include(cmake/weft_native.cmake)
include(cmake/weft_portable.cmake)

if(WEFT_INSTALL)
  include(cmake/install.cmake)
endif()

if(WEFT_BUILD_EXAMPLES OR WEFT_BUILD_TESTS OR WEFT_BUILD_BENCH)
  include(cmake/programs.cmake)
endif()
if(WEFT_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(WEFT_BUILD_BENCH)
  add_subdirectory(bench)
endif()
