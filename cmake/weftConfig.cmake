# find_package(weft [COMPONENTS weft io llm native]) defines weft::weft, weft::io, weft::llm and weft::native.
# Only the dependencies of the listed components must be installed; with no list, only xsimd.

cmake_policy(VERSION 3.22)
include("${CMAKE_CURRENT_LIST_DIR}/weft_dependencies.cmake")

foreach(weft_component weft ${weft_FIND_COMPONENTS})
  set(weft_${weft_component}_FOUND FALSE)
  if(NOT DEFINED weft_${weft_component}_MISSING)
    set(weft_problem "there is no component ${weft_component}; choose from weft, io, llm and native")
  elseif(weft_${weft_component}_MISSING)
    set(weft_problem "weft::${weft_component} needs ${weft_${weft_component}_MISSING}")
  else()
    set(weft_${weft_component}_FOUND TRUE)
    continue()
  endif()
  if(weft_component STREQUAL "weft" OR weft_FIND_REQUIRED_${weft_component})
    set(weft_FOUND FALSE)
    set(weft_NOT_FOUND_MESSAGE "${weft_problem}")
    return()
  endif()
endforeach()

include("${CMAKE_CURRENT_LIST_DIR}/weftTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/weft_native.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/weft_portable.cmake")
