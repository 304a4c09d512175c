# Tests are found by their file names, which docs/building.md lists. Each ctest label is a stage of ./dev test.

find_package(doctest CONFIG REQUIRED)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_link_libraries(test_support INTERFACE doctest::doctest)

add_library(test_main OBJECT main.cpp support/allocations.cpp)
target_compile_options(test_main PRIVATE ${weft_own_flags} -O0)  # optimising doctest's runner would only cost time
target_link_libraries(test_main PUBLIC test_support)

# --- doctest programs: tests-core, tests-io and tests-llm

add_custom_target(suites)
function(add_suite name library)
  if(ARGN)
    weft_add_program(${name} SOURCES ${ARGN} LINK ${library} test_main GROUP suites)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES LABELS unit)
  endif()
endfunction()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB_RECURSE io_sources CONFIGURE_DEPENDS io/*_test.cpp text/*_test.cpp)
file(GLOB_RECURSE llm_sources CONFIGURE_DEPENDS llm/*_test.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*_test.cpp)  # a project of their own
list(REMOVE_ITEM core_sources ${io_sources} ${llm_sources} ${cuda_sources})
add_suite(tests-core weft::weft ${core_sources})
add_suite(tests-io weft::llm ${io_sources})
# Optimising these would double their cost. Optimised models are linked first, and so are the copies that the tests run:
# the examples' where those are built, and otherwise load_test.cpp's.
if(TARGET weft_models)
  set(models $<TARGET_OBJECTS:weft_models>)
else()
  set(models ${CMAKE_CURRENT_SOURCE_DIR}/llm/load_test.cpp)
  list(REMOVE_ITEM llm_sources ${models})
endif()
set_source_files_properties(${llm_sources} PROPERTIES COMPILE_OPTIONS -O0)
add_suite(tests-llm weft::llm ${models} ${llm_sources})

# --- Programs that the Python tests run

add_custom_target(drivers)
weft_add_program_per_file(*/*_driver.cpp "" LINK weft::llm test_support GROUP drivers)

# These hold no kernels, and are not worth the time that -O2 takes.
file(GLOB io_drivers io/*_driver.cpp text/*_driver.cpp)
set_source_files_properties(${io_drivers} PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(${io_sources} PROPERTIES COMPILE_OPTIONS -O0)

# --- Checks that run the compiler or CMake

# add_script_test(NAME LABEL SCRIPT [-DKEY=VALUE]...)
function(add_script_test name label script)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} ${ARGN} -P ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(${name} PROPERTIES LABELS ${label})
endfunction()

set(flags -std=c++20 -fsyntax-only "-I\"${PROJECT_SOURCE_DIR}/include\"" "-I\"${CMAKE_CURRENT_SOURCE_DIR}\"")
list(APPEND flags "-I\"${CMAKE_CURRENT_SOURCE_DIR}/cuda/harness\"")  # in place of the CUDA Toolkit's headers
set(dependencies weft::detail::xsimd nlohmann_json::nlohmann_json weft::detail::pcre2 weft::detail::utf8proc)
if(NOT weft_mpi_MISSING)
  list(APPEND dependencies MPI::MPI_CXX)
endif()
foreach(dependency ${dependencies})
  get_target_property(folders ${dependency} INTERFACE_INCLUDE_DIRECTORIES)
  list(REMOVE_ITEM folders ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM folders REPLACE ".+" "-isystem \"\\0\"")
  list(APPEND flags ${folders})
endforeach()
list(JOIN flags "\n" flags)
set(flags_file ${CMAKE_CURRENT_BINARY_DIR}/syntax_only.flags)
file(GENERATE OUTPUT ${flags_file} CONTENT "${flags}\n${CMAKE_CXX_FLAGS}\n$<$<BOOL:${WEFT_NATIVE}>:${weft_native_flag}>\n")

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/*.hpp)
# A header that is another's first include is compiled alone as the start of that one.
foreach(header ${headers})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/${header})
  file(STRINGS ${PROJECT_SOURCE_DIR}/include/${header} first REGEX "^#(include|if)" LIMIT_COUNT 1)
  string(REGEX REPLACE "^#include <(.*)>.*" "\\1" first "${first}")
  list(APPEND covered "${first}")
endforeach()
list(REMOVE_ITEM headers ${covered})
if(weft_mpi_MISSING)
  list(REMOVE_ITEM headers weft/parallel/mpi.hpp)
endif()
foreach(header ${headers})
  add_test(NAME alone/${header}
    COMMAND ${CMAKE_CXX_COMPILER} @${flags_file} ${weft_own_flags} -include ${header} -x c++ /dev/null)
  set_tests_properties(alone/${header} PROPERTIES LABELS headers)
endforeach()

file(GLOB failing_sources CONFIGURE_DEPENDS compile_fail/*.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${failing_sources})
foreach(source ${failing_sources})
  cmake_path(GET source STEM stem)
  file(READ ${source} text)
  string(REGEX MATCHALL "if CASE == [0-9]+" cases "${text}")
  list(TRANSFORM cases REPLACE "[^0-9]" "")
  if(cases STREQUAL "")
    set(cases 0)
  endif()
  foreach(case ${cases})
    add_script_test(compile_fail/${stem}/${case} checks checks/compile_fail.cmake -DSOURCE=${source} -DCASE=${case}
      -DCOMPILER=${CMAKE_CXX_COMPILER} -DCOMPILER_ID=${CMAKE_CXX_COMPILER_ID} -DFLAGS_FILE=${flags_file})
  endforeach()
endforeach()

add_script_test(include_order checks checks/include_order.cmake -DROOT=${PROJECT_SOURCE_DIR}/include/weft)

foreach(way example find_package add_subdirectory fetch_content missing_dependency mpi missing_mpi)
  add_script_test(package/${way} package package/run.cmake -DWAY=${way} -DWEFT=${PROJECT_SOURCE_DIR}
    -DWORK=${CMAKE_CURRENT_BINARY_DIR}/package/${way} -DVERSION=${PROJECT_VERSION}
    -DCOMPILER=${CMAKE_CXX_COMPILER} "-DGENERATOR=${CMAKE_GENERATOR}")
endforeach()
