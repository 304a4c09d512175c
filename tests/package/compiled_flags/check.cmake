# Part of run.cmake: checks which copies of weft::compiled each program takes, without compiling any.

# expect(PROGRAM PATTERN...): the program takes one copy for each pattern, which matches the command that compiles it.
function(expect program)
  execute_process(COMMAND ninja -C "${WORK}/build" -t commands ${program} OUTPUT_VARIABLE all COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]* -c [^\n]*/compiled/models[.]cpp" commands "${all}")
  foreach(command pattern IN ZIP_LISTS commands ARGN)
    if(NOT pattern OR NOT command MATCHES "-DFROM_THE_PROJECT" OR NOT command MATCHES "${pattern}")
      message(FATAL_ERROR "${program}: expected a match of '${pattern}', but got: ${command}")
    endif()
  endforeach()
endfunction()

expect(plain "weft_compiled_plain.dir")
expect(warned "weft_compiled_plain.dir")
expect(native "=native.*weft_compiled_native.dir")
expect(through_a_library "=native.*weft_compiled_native.dir")
expect(own "-fsanitize=address.*own.dir")
expect(inherited "-D_GLIBCXX_DEBUG.*inherited.dir")
cmake_host_system_information(RESULT machine QUERY OS_PLATFORM)
if(machine STREQUAL "x86_64")
  expect(portable "portable.portable.dir" "-mavx2.*portable.avx2.dir")
endif()
