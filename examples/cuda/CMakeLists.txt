# weft-cuda.so, which `weft --device cuda` loads. consumer/ is a project of its own.

include(${PROJECT_SOURCE_DIR}/cmake/cuda_programs.cmake)
if(NOT CMAKE_CUDA_COMPILER)
  return()
endif()

add_library(weft-cuda MODULE module.cpp)
weft_compile_for_cuda(weft-cuda)
set_target_properties(weft-cuda PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_definitions(weft-cuda PRIVATE $<$<TARGET_EXISTS:weft::detail::nccl>:WEFT_CLI_NCCL>)
if(WEFT_INSTALL)
  install(TARGETS weft-cuda DESTINATION lib/weft COMPONENT program OPTIONAL)
endif()
