# Tests are found by their file names, which docs/developing.md lists. Each ctest label is a stage of ./dev test.

find_package(doctest CONFIG REQUIRED)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_link_libraries(test_support INTERFACE doctest::doctest)

add_library(test_main OBJECT main.cpp support/allocations.cpp)
target_compile_options(test_main PRIVATE ${weft_own_flags} -O0)  # optimising doctest's runner would only cost time
target_link_libraries(test_main PUBLIC test_support)

# --- doctest programs. Each suite's files are joined and compiled as one, and a program is made of whole suites.

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
file(GLOB cuda_sources cuda/*_test.cpp)
list(REMOVE_ITEM test_sources ${cuda_sources})  # a project of their own

file(GLOB_RECURSE kernel_sources cpu/*_test.cpp expr/expression_test.cpp)
file(GLOB_RECURSE llm_sources io/*_test.cpp text/*_test.cpp llm/*_test.cpp compatibility/*_test.cpp)
set(core_sources ${test_sources})
list(REMOVE_ITEM core_sources ${kernel_sources} ${llm_sources})

function(add_suite name library)
  set(joined ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  add_custom_command(OUTPUT ${joined} DEPENDS join.awk ${ARGN} VERBATIM
    COMMAND awk -f ${CMAKE_CURRENT_SOURCE_DIR}/join.awk ${ARGN} > ${joined})
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${joined})
  target_compile_options(${name} PRIVATE ${weft_own_flags})
  target_link_libraries(${name} PRIVATE ${library} test_support $<$<BOOL:${WEFT_NATIVE}>:weft::native>)
  set_target_properties(${name} PROPERTIES WEFT_OWN_FLAGS OFF)
endfunction()

add_suite(kernel_tests weft::compiled ${kernel_sources})
add_suite(core_tests weft::compiled ${core_sources})
add_suite(llm_tests weft::compiled ${llm_sources})
target_compile_options(core_tests PRIVATE -O0)
target_compile_options(llm_tests PRIVATE -O0)

# The linker keeps the first copy that it meets of a template, so the optimised objects come first.
set(optimised $<TARGET_OBJECTS:kernel_tests> $<TARGET_OBJECTS:${weft_compiled_objects}>)
weft_add_program(tests-all LINK weft::compiled test_main
  SOURCES ${optimised} $<TARGET_OBJECTS:core_tests> $<TARGET_OBJECTS:llm_tests>)
add_test(NAME tests-all COMMAND tests-all)
set_tests_properties(tests-all PROPERTIES LABELS unit)

# For ThreadSanitizer: the kernels' tests, and the other files in which a test's name has threads or ranks.
foreach(source ${core_sources} ${llm_sources})
  file(STRINGS ${source} threaded REGEX "^TEST_CASE.*(thread|ranks)")
  if(threaded)
    list(APPEND threaded_sources ${source})
  endif()
endforeach()
add_suite(threaded_tests weft::compiled ${threaded_sources})
target_compile_options(threaded_tests PRIVATE -O0)
weft_add_program(tests-threaded SOURCES ${optimised} $<TARGET_OBJECTS:threaded_tests> LINK weft::compiled test_main)
set_target_properties(tests-threaded PROPERTIES EXCLUDE_FROM_ALL ON)

# For one instruction set: the kernels' tests from the headers alone, since nothing else of weft::compiled is wanted.
add_suite(header_only_kernel_tests weft::weft ${kernel_sources})
weft_add_program(tests-kernels SOURCES $<TARGET_OBJECTS:header_only_kernel_tests> LINK weft::weft test_main)
set_target_properties(tests-kernels PROPERTIES EXCLUDE_FROM_ALL ON)

# test-FOLDER-NAME is one file alone. The core's are built from the headers, which after an edit to those is quicker.
foreach(source ${test_sources})
  cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE name)
  string(REGEX REPLACE "^([^/]*)/(.*/)?([^/]*)_test.cpp" "test-\\1-\\3" name ${name})
  if(source IN_LIST llm_sources)
    weft_add_program(${name} SOURCES ${source} LINK weft::compiled test_main)
    target_compile_options(${name} PRIVATE -O0)
  else()
    weft_add_program(${name} SOURCES ${source} LINK weft::weft test_main)
  endif()
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
endforeach()

if(WEFT_FUZZ)
  add_subdirectory(fuzz)
endif()

# --- Programs that the Python tests run

add_custom_target(drivers)
weft_add_program_per_file(*/*_driver.cpp "" LINK weft::compiled test_support GROUP drivers)

# These hold no kernels, and are not worth the time that -O2 takes.
file(GLOB io_drivers io/*_driver.cpp text/*_driver.cpp)
set_source_files_properties(${io_drivers} PROPERTIES COMPILE_OPTIONS "${weft_light_optimisation}")
set_source_files_properties(llm/family_driver.cpp llm/draft_driver.cpp PROPERTIES COMPILE_OPTIONS -O0)

# --- Checks that run the compiler or CMake

# add_script_test(NAME LABEL SCRIPT [-DKEY=VALUE]...)
function(add_script_test name label script)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} ${ARGN} -P ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(${name} PROPERTIES LABELS ${label})
endfunction()

set(flags -std=c++20 "-I\"${PROJECT_SOURCE_DIR}/include\"" "-I\"${CMAKE_CURRENT_SOURCE_DIR}\"")
list(APPEND flags "-I\"${CMAKE_CURRENT_SOURCE_DIR}/cuda/harness\"")  # in place of the CUDA Toolkit's headers
set(dependencies weft::detail::xsimd nlohmann_json::nlohmann_json weft::detail::pcre2 weft::detail::utf8proc)
foreach(dependency ${dependencies})
  get_target_property(folders ${dependency} INTERFACE_INCLUDE_DIRECTORIES)
  list(REMOVE_ITEM folders ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM folders REPLACE ".+" "-isystem \"\\0\"")
  list(APPEND flags ${folders})
endforeach()
list(JOIN flags "\n" flags)
set(flags_file ${CMAKE_CURRENT_BINARY_DIR}/compile_fail.flags)
file(GENERATE OUTPUT ${flags_file} CONTENT "${flags}\n${CMAKE_CXX_FLAGS}\n$<$<BOOL:${WEFT_NATIVE}>:${weft_native_flag}>\n")

# Each case would spend most of its time on these headers.
set(precompiled ${CMAKE_CURRENT_BINARY_DIR}/precompiled.hpp)
file(CONFIGURE OUTPUT ${precompiled} CONTENT "#include <weft/weft.hpp>\n")
add_test(NAME precompile COMMAND ${CMAKE_CXX_COMPILER} @${flags_file} -xc++-header ${precompiled} -o ${precompiled}.gch)
set_tests_properties(precompile PROPERTIES LABELS checks FIXTURES_SETUP precompiled)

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
      -DCOMPILER=${CMAKE_CXX_COMPILER} -DCOMPILER_ID=${CMAKE_CXX_COMPILER_ID} -DFLAGS_FILE=${flags_file}
      -DPRECOMPILED=${precompiled})
    set_tests_properties(compile_fail/${stem}/${case} PROPERTIES FIXTURES_REQUIRED precompiled)
  endforeach()
endforeach()

add_script_test(include_order checks checks/include_order.cmake -DROOT=${PROJECT_SOURCE_DIR}/include/weft)
add_script_test(include_order_can_fail checks checks/include_order_can_fail.cmake -DROOT=${CMAKE_CURRENT_BINARY_DIR}/misordered)

# Two ways compile a model. Clang, if it is there, does that sooner.
find_program(WEFT_SECOND_COMPILER NAMES clang++ ${CMAKE_CXX_COMPILER})
foreach(way archive fetch_content example add_subdirectory compiled_flags missing_dependency mpi missing_mpi)
  set(compiler ${CMAKE_CXX_COMPILER})
  if(way MATCHES "archive|fetch_content")
    set(compiler ${WEFT_SECOND_COMPILER})
  endif()
  add_script_test(package/${way} package package/run.cmake -DWAY=${way} -DWEFT=${PROJECT_SOURCE_DIR}
    -DWORK=${CMAKE_CURRENT_BINARY_DIR}/package/${way} -DVERSION=${PROJECT_VERSION}
    -DCOMPILER=${compiler} "-DGENERATOR=${CMAKE_GENERATOR}")
endforeach()
