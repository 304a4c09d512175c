# How weft's own programs are built. None of this reaches a consumer's targets.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set(weft_own_flags -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
set(weft_light_optimisation -Og $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
if(WEFT_WERROR)
  list(APPEND weft_own_flags -Werror)
endif()

if(WEFT_NATIVE)
  set(weft_compiled_objects weft_compiled_native)
else()
  set(weft_compiled_objects weft_compiled_plain)
endif()
if(TARGET ${weft_compiled_objects})
  target_compile_options(${weft_compiled_objects} PRIVATE ${weft_own_flags})
  set_target_properties(${weft_compiled_objects} PROPERTIES CXX_EXTENSIONS OFF EXPORT_COMPILE_COMMANDS ON)
endif()

# For the sanitizers' builds. The other parts are joined into one file, where they share their templates.
set(WEFT_OPTIMISED_PARTS "" CACHE STRING "If set, the files of weft::compiled to build at -O1, with the rest at -O0")
mark_as_advanced(WEFT_OPTIMISED_PARTS)
if(WEFT_OPTIMISED_PARTS)
  target_compile_options(${weft_compiled_objects} PRIVATE -O0)
  set_target_properties(${weft_compiled_objects} PROPERTIES UNITY_BUILD ON)
  foreach(part IN LISTS WEFT_OPTIMISED_PARTS)
    set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/compiled/${part}.cpp PROPERTY COMPILE_OPTIONS -O1)
  endforeach()
else()
  # These two hold no arithmetic: they make models, and read and write files. -O2 would double their time.
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/compiled/families.cpp ${CMAKE_CURRENT_LIST_DIR}/compiled/files.cpp
    PROPERTY COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)
endif()

# weft_add_program(NAME SOURCES file... LINK target... [GROUP target]): building the GROUP builds the program.
function(weft_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" GROUP "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE ${weft_own_flags})
  target_link_libraries(${name} PRIVATE ${arg_LINK} $<$<BOOL:${WEFT_NATIVE}>:weft::native>)
  # The linker keeps the first copy that it meets of a template, and weft::compiled's objects come first. So a program
  # that is compiled with less optimisation, to build sooner, still runs their optimised kernels.
  set_target_properties(${name} PROPERTIES WEFT_OWN_FLAGS OFF)
  if(arg_GROUP)
    add_dependencies(${arg_GROUP} ${name})
  endif()
endfunction()

# One program for each file that matches `pattern`, named `prefix` and the file's stem. The rest is weft_add_program's.
function(weft_add_program_per_file pattern prefix)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  foreach(source ${sources})
    cmake_path(GET source STEM stem)
    weft_add_program(${prefix}${stem} SOURCES ${source} ${ARGN})
  endforeach()
endfunction()
