# Passes if include_order.cmake refuses each kind of wrong include, planted under ROOT.
cmake_minimum_required(VERSION 3.22)

function(expect header line outcome)
  file(REMOVE_RECURSE "${ROOT}")
  file(WRITE "${ROOT}/${header}" "#pragma once\n${line}\n")
  execute_process(COMMAND "${CMAKE_COMMAND}" "-DROOT=${ROOT}" -P "${CMAKE_CURRENT_LIST_DIR}/include_order.cmake"
    RESULT_VARIABLE status ERROR_VARIABLE output)
  if(NOT "${status} ${output}" MATCHES "${outcome}")
    message(SEND_ERROR "${line} in ${header}: expected ${outcome}, but got ${status} ${output}")
  endif()
endfunction()

expect(cpu/a.hpp "#include <weft/tensor/b.hpp>" "^0 $")
expect(tensor/a.hpp "#include <weft/cpu/b.hpp>" "^1 .*tensor may not include from cpu")
expect(cpu/simd/a.hpp "#  include <weft/llm.hpp>" "^1 .*cpu may not include from llm.hpp")
expect(nn/a.hpp "#include <weft/cpu/b.hpp>" "^1 .*nn may not include from cpu")
expect(core/a.hpp "#include \"../cpu/b.hpp\"" "^1 .*write <weft/FOLDER/NAME>")
expect(core/a.hpp "#include <weft/core/../cpu/b.hpp>" "^1 .*write <weft/FOLDER/NAME>")
expect(extra/a.hpp "" "^1 .*extra has no place")
