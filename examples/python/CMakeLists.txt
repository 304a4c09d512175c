# The Python package, which pip builds through pyproject.toml. weft._core is linked once for each instruction set, into a
# folder of that name, and weft/__init__.py loads one of them.
cmake_minimum_required(VERSION 3.22)
project(weft_python LANGUAGES CXX)

set(WEFT_PYTHON_SETS all CACHE STRING "The instruction sets to build: all, or a list of names and of native")
set(WEFT_PYTHON_OBJECTS "" CACHE STRING "For one set: weft::compiled's objects from another build, to save compiling them")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(WEFT_MPI OFF)
set(WEFT_CUDA OFF)

include(dependencies.cmake)
add_subdirectory(../.. weft)
include(instruction_sets.cmake)

set(warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion $<$<BOOL:${WEFT_WERROR}>:-Werror>)

# Each list is compiled as one unit, since most of a source's time goes on headers and kernels that the others need too.
set(for_any_cpu
  src/array.cpp src/interop.cpp src/ops.cpp src/tensor.cpp src/calibrator.cpp src/meters.cpp src/hub.cpp
  src/views.cpp src/npy.cpp src/operations/bindings.cpp src/module.cpp)
set(for_each_set
  src/kernels.cpp src/model.cpp src/generating.cpp src/operations/copies.cpp src/operations/values.cpp
  src/operations/axes.cpp src/operations/shapes.cpp src/operations/products.cpp src/operations/making.cpp)
set_source_files_properties(${for_any_cpu} ${for_each_set} PROPERTIES UNITY_GROUP bindings)
set(as_one_unit UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

function(add_extension target name folder)
  nanobind_add_module(${target} NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN weft ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY package/${folder})
  target_compile_options(${target} PRIVATE ${warnings})
  # Hidden visibility leaves the standard library's templates exported, where another module's could stand in for them.
  target_link_options(${target} PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  install(TARGETS ${target} LIBRARY DESTINATION ${folder})
endfunction()

add_extension(weft_cpu _cpu weft src/cpu.cpp)
target_link_libraries(weft_cpu PRIVATE weft::weft)

# The bindings that reach no kernel are compiled once, for any CPU.
add_library(weft_bindings OBJECT ${for_any_cpu})
set_target_properties(weft_bindings PROPERTIES ${as_one_unit})
get_target_property(nanobind_library weft_cpu LINK_LIBRARIES)
target_link_libraries(weft_bindings PRIVATE weft::io ${nanobind_library})
target_compile_definitions(weft_bindings PRIVATE NB_DOMAIN=weft)
target_compile_options(weft_bindings PRIVATE ${warnings})

foreach(set IN LISTS sets)
  set(core weft_core_${set})
  add_extension(${core} _core weft/_sets/${set} ${WEFT_PYTHON_OBJECTS} ${for_each_set})
  target_compile_options(${core} PRIVATE ${flags_${set}})
  set_target_properties(${core} PROPERTIES WEFT_OWN_FLAGS ON ${as_one_unit})
  if(WEFT_PYTHON_OBJECTS)
    target_link_libraries(${core} PRIVATE weft_bindings weft::llm)
    target_compile_definitions(${core} PRIVATE WEFT_COMPILED)
  else()
    target_link_libraries(${core} PRIVATE weft_bindings weft::compiled)
  endif()
endforeach()
