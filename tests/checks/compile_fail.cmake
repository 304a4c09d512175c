# Passes if SOURCE fails to compile with -DCASE=${CASE}, and the compiler prints the text of each "// expect: TEXT".
# A case owns the "// expect:" and "// flags:" lines from its "#if CASE == n" to the next case, and those above the first.
cmake_minimum_required(VERSION 3.22)

file(READ "${SOURCE}" text)
string(FIND "${text}" "if CASE == " first_case)
string(SUBSTRING "${text}" 0 ${first_case} notes)
if(text MATCHES "if CASE == ${CASE}([^0-9].*)")
  string(FIND "${CMAKE_MATCH_1}" "if CASE == " next_case)
  string(SUBSTRING "${CMAKE_MATCH_1}" 0 ${next_case} own)
  string(APPEND notes "\n${own}")
endif()
if(NOT notes MATCHES "// expect: [^\n]")
  message(FATAL_ERROR "case ${CASE} of ${SOURCE} has no '// expect: TEXT'")
endif()

string(REGEX MATCHALL "// flags: [^\n]+" flags "${notes}")
string(REGEX REPLACE ";?// flags:" "" flags "${flags}")
separate_arguments(flags UNIX_COMMAND "${flags}")
if(NOT flags)  # with flags of its own, a case could not use the precompiled header
  set(flags -include "${PRECOMPILED}")
endif()
# Source lines stay out of the output, or the comment itself could supply the expected text.
if(COMPILER_ID STREQUAL "GNU")
  list(APPEND flags -fno-diagnostics-show-caret)
else()
  list(APPEND flags -fno-caret-diagnostics)
endif()

set(ENV{LC_ALL} C)
execute_process(COMMAND "${COMPILER}" "@${FLAGS_FILE}" ${flags} -fsyntax-only -DCASE=${CASE} "${SOURCE}"
  RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(status EQUAL 0)
  message(FATAL_ERROR "case ${CASE} of ${SOURCE} compiled, but must not")
endif()
while(notes MATCHES "// expect: ([^\n]+)(.*)")
  set(notes "${CMAKE_MATCH_2}")
  string(FIND "${output}" "${CMAKE_MATCH_1}" found)
  if(found EQUAL -1)
    message(FATAL_ERROR "expected \"${CMAKE_MATCH_1}\" in:\n${output}")
  endif()
endwhile()
