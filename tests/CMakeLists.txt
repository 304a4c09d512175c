# Tests are found by their file names, which docs/developing.md lists. Each ctest label is a stage of ./dev test.

find_package(doctest CONFIG REQUIRED)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE .)
target_link_libraries(test_support INTERFACE doctest::doctest)

add_library(test_main OBJECT main.cpp support/allocations.cpp)
target_compile_options(test_main PRIVATE ${weft_own_flags} -O0)  # optimising doctest's runner would only cost time
target_link_libraries(test_main PUBLIC test_support)

# --- doctest programs: tests-core and tests-llm, tests-all with both, and test-FOLDER-NAME for each file alone

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER core_sources EXCLUDE REGEX "/cuda/[^/]*$")  # a project of their own
set(llm_sources ${core_sources})
list(FILTER llm_sources INCLUDE REGEX "/(io|text|llm|compatibility)/[^/]*$")
list(REMOVE_ITEM core_sources ${llm_sources})

function(add_test_objects name source library)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${source})
  target_compile_options(${name} PRIVATE ${weft_own_flags})
  target_link_libraries(${name} PRIVATE ${library} test_support $<$<BOOL:${WEFT_NATIVE}>:weft::native>)
endfunction()

foreach(suite core llm)
  set(joined ${CMAKE_CURRENT_BINARY_DIR}/${suite}_tests.cpp)
  add_custom_command(OUTPUT ${joined} DEPENDS join.awk ${${suite}_sources} VERBATIM
    COMMAND awk -f ${CMAKE_CURRENT_SOURCE_DIR}/join.awk ${${suite}_sources} > ${joined})
endforeach()
add_test_objects(core_tests ${CMAKE_CURRENT_BINARY_DIR}/core_tests.cpp weft::weft)
add_test_objects(llm_tests ${CMAKE_CURRENT_BINARY_DIR}/llm_tests.cpp weft::llm)
add_test_objects(test_models llm/open.cpp weft::llm)

# Optimising the rest would double their cost. The linker keeps the first copy that it meets of a template, so they run
# the optimised kernels of what is linked before them: the examples' models, or else test_models.
target_compile_options(llm_tests PRIVATE -O0)
if(TARGET weft_models)
  target_compile_options(test_models PRIVATE -O0)
endif()
set(llm_objects $<TARGET_OBJECTS:test_models> $<TARGET_OBJECTS:llm_tests>)
if(TARGET weft_models)
  list(PREPEND llm_objects $<TARGET_OBJECTS:weft_models>)
endif()

add_custom_target(suites)
weft_add_program(tests-core SOURCES $<TARGET_OBJECTS:core_tests> LINK weft::weft test_main GROUP suites)
weft_add_program(tests-llm SOURCES ${llm_objects} LINK weft::llm test_main GROUP suites)
weft_add_program(tests-all SOURCES $<TARGET_OBJECTS:core_tests> ${llm_objects} LINK weft::llm test_main)
set_target_properties(tests-all PROPERTIES EXCLUDE_FROM_ALL ON)
foreach(suite tests-core tests-llm)
  add_test(NAME ${suite} COMMAND ${suite})
  set_tests_properties(${suite} PROPERTIES LABELS unit)
endforeach()

foreach(source ${core_sources} ${llm_sources})
  string(REGEX REPLACE ".*/([^/]*)/([^/]*)_test.cpp" "test-\\1-\\2" name ${source})
  weft_add_program(${name} SOURCES ${source} LINK weft::weft test_main)
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  if(source IN_LIST llm_sources)
    target_compile_options(${name} PRIVATE -O0)
    target_link_libraries(${name} PRIVATE weft::llm)
  endif()
  if(name MATCHES "^test-(llm|compatibility)-")
    target_link_libraries(${name} PRIVATE test_models)
  endif()
endforeach()

if(WEFT_FUZZ)
  add_subdirectory(fuzz)
endif()

# --- Programs that the Python tests run

add_custom_target(drivers)
weft_add_program_per_file(*/*_driver.cpp "" LINK weft::llm test_support GROUP drivers)

# These hold no kernels, and are not worth the time that -O2 takes.
file(GLOB io_drivers io/*_driver.cpp text/*_driver.cpp)
set_source_files_properties(${io_drivers} PROPERTIES COMPILE_OPTIONS "${weft_light_optimisation}")

# --- Checks that run the compiler or CMake

# add_script_test(NAME LABEL SCRIPT [-DKEY=VALUE]...)
function(add_script_test name label script)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} ${ARGN} -P ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(${name} PROPERTIES LABELS ${label})
endfunction()

set(flags -std=c++20 -fsyntax-only "-I\"${PROJECT_SOURCE_DIR}/include\"" "-I\"${CMAKE_CURRENT_SOURCE_DIR}\"")
list(APPEND flags "-I\"${CMAKE_CURRENT_SOURCE_DIR}/cuda/harness\"")  # in place of the CUDA Toolkit's headers
set(dependencies weft::detail::xsimd nlohmann_json::nlohmann_json weft::detail::pcre2 weft::detail::utf8proc)
foreach(dependency ${dependencies})
  get_target_property(folders ${dependency} INTERFACE_INCLUDE_DIRECTORIES)
  list(REMOVE_ITEM folders ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM folders REPLACE ".+" "-isystem \"\\0\"")
  list(APPEND flags ${folders})
endforeach()
list(JOIN flags "\n" flags)
set(flags_file ${CMAKE_CURRENT_BINARY_DIR}/syntax_only.flags)
file(GENERATE OUTPUT ${flags_file} CONTENT "${flags}\n${CMAKE_CXX_FLAGS}\n$<$<BOOL:${WEFT_NATIVE}>:${weft_native_flag}>\n")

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
add_script_test(include_order_can_fail checks checks/include_order_can_fail.cmake -DROOT=${CMAKE_CURRENT_BINARY_DIR}/misordered)

# Two ways compile a model. Clang, if it is there, does one of them, and sooner.
find_program(WEFT_SECOND_COMPILER NAMES clang++ ${CMAKE_CXX_COMPILER})
foreach(way example archive add_subdirectory fetch_content missing_dependency mpi missing_mpi)
  set(compiler $<IF:$<STREQUAL:${way},fetch_content>,${WEFT_SECOND_COMPILER},${CMAKE_CXX_COMPILER}>)
  add_script_test(package/${way} package package/run.cmake -DWAY=${way} -DWEFT=${PROJECT_SOURCE_DIR}
    -DWORK=${CMAKE_CURRENT_BINARY_DIR}/package/${way} -DVERSION=${PROJECT_VERSION}
    -DCOMPILER=${compiler} "-DGENERATOR=${CMAKE_GENERATOR}")
endforeach()
