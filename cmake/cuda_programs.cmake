# How weft's own CUDA programs are built. CMAKE_CUDA_COMPILER is false afterwards if they cannot be.

include(CheckLanguage)
if(TARGET CUDA::cublas)
  check_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER)
  return()
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # later GPUs compile the latter's PTX when they first run it
endif()
enable_language(CUDA)

# Has nvcc compile the target's sources, which are .cpp so that the harness and clang-tidy take them too.
function(weft_compile_for_cuda target)
  get_target_property(sources ${target} SOURCES)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
  target_link_libraries(${target} PRIVATE weft::cuda $<$<TARGET_EXISTS:weft::detail::nccl>:weft::nccl>)
  target_compile_options(${target} PRIVATE -Xptxas=--warn-on-spills)
  if(WEFT_WERROR)
    target_compile_options(${target} PRIVATE -Werror=all-warnings -Xptxas=--warning-as-error)
  endif()
endfunction()
