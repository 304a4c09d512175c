# Passes if each header under ROOT includes only from its own folder and those before it, less the exceptions below.
cmake_minimum_required(VERSION 3.22)

set(order core dtype tensor expr cpu tensors.hpp cuda parallel nn nn.hpp models quant weft.hpp cuda.hpp io text llm llm.hpp)
set(never_in_cuda cpu tensors.hpp)
set(never_in_cuda.hpp cpu tensors.hpp weft.hpp)  # nvcc need not read the CPU's kernels
set(never_in_nn cpu tensors.hpp cuda)  # blocks run on any executor
set(never_in_models cpu tensors.hpp cuda)
set(never_in_weft.hpp cuda)  # it needs only xsimd
set(never_in_io nn.hpp nn models quant weft.hpp)  # file formats are blind to models

file(GLOB_RECURSE headers RELATIVE "${ROOT}" "${ROOT}/*")
if(NOT headers)
  message(FATAL_ERROR "there are no headers under ${ROOT}")
endif()
foreach(header ${headers})
  string(REGEX MATCH "^[^/]+" folder "${header}")
  list(FIND order "${folder}" place)
  if(place EQUAL -1)
    message(SEND_ERROR "${header}: ${folder} has no place in ${CMAKE_CURRENT_LIST_FILE}")
  endif()
  file(STRINGS "${ROOT}/${header}" includes REGEX "^ *# *include *(<weft/|\")")
  foreach(line ${includes})
    if(line MATCHES "\\.\\./" OR NOT line MATCHES "<weft/([^/>]+)")
      message(SEND_ERROR "${header}: write <weft/FOLDER/NAME> in ${line}")
      continue()
    endif()
    list(FIND order "${CMAKE_MATCH_1}" included_place)
    if(included_place GREATER place OR CMAKE_MATCH_1 IN_LIST never_in_${folder})
      message(SEND_ERROR "${header}: ${folder} may not include from ${CMAKE_MATCH_1}")
    endif()
  endforeach()
endforeach()
