# Finds what weft's targets link, for the source tree and the installed package alike. Nothing here is required:
# weft_<component>_MISSING says what a component lacks, and is empty if it can be used.

set(weft_weft_MISSING "")
find_package(Threads QUIET)
if(NOT Threads_FOUND)
  list(APPEND weft_weft_MISSING "a threads library")
endif()

if(NOT TARGET xsimd)
  find_package(xsimd CONFIG QUIET)  # given a version, it would refuse every later major one
endif()
if(NOT TARGET xsimd OR (xsimd_VERSION AND xsimd_VERSION VERSION_LESS 8.1))
  list(APPEND weft_weft_MISSING "xsimd 8.1 or later (Debian: libxsimd-dev)")
elseif(NOT TARGET weft::detail::xsimd)
  # Only the headers: Debian's target also links xtl, which it never finds and weft does not use.
  get_target_property(weft_xsimd_headers xsimd INTERFACE_INCLUDE_DIRECTORIES)
  add_library(weft::detail::xsimd INTERFACE IMPORTED)
  set_target_properties(weft::detail::xsimd PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${weft_xsimd_headers}")
endif()

set(weft_native_MISSING "${weft_weft_MISSING}")
set(weft_io_MISSING "${weft_weft_MISSING}")
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 CONFIG QUIET)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  list(APPEND weft_io_MISSING "nlohmann-json 3.11 or later (Debian: nlohmann-json3-dev)")
endif()

# A C library, found by its files because distributions ship no CMake package for it. Any further arguments are
# folders to look in.
function(weft_detail_find_c_library component name library description)
  find_path(WEFT_${name}_INCLUDE_DIR ${name}.h HINTS ${ARGN})
  find_library(WEFT_${name}_LIBRARY ${library} HINTS ${ARGN})
  mark_as_advanced(WEFT_${name}_INCLUDE_DIR WEFT_${name}_LIBRARY)
  if(NOT WEFT_${name}_INCLUDE_DIR OR NOT WEFT_${name}_LIBRARY)
    set(weft_${component}_MISSING ${weft_${component}_MISSING} "${description}" PARENT_SCOPE)
  elseif(NOT TARGET weft::detail::${name})
    add_library(weft::detail::${name} INTERFACE IMPORTED)
    target_include_directories(weft::detail::${name} INTERFACE "${WEFT_${name}_INCLUDE_DIR}")
    if(WEFT_${name}_LIBRARY MATCHES "^(.*)/lib${library}[.]so$")  # by name, so that -static takes the archive beside it
      target_link_directories(weft::detail::${name} INTERFACE "${CMAKE_MATCH_1}")
      set_property(TARGET weft::detail::${name} PROPERTY IMPORTED_LIBNAME ${library})
    else()
      target_link_libraries(weft::detail::${name} INTERFACE "${WEFT_${name}_LIBRARY}")
    endif()
  endif()
endfunction()

set(weft_llm_MISSING "${weft_io_MISSING}")
weft_detail_find_c_library(llm pcre2 pcre2-8 "PCRE2 (Debian: libpcre2-dev)")
weft_detail_find_c_library(llm utf8proc utf8proc "utf8proc (Debian: libutf8proc-dev)")
set(weft_compiled_MISSING "${weft_llm_MISSING}")

# Looking for MPI compiles programs, so it is done only on request.
set(weft_mpi_MISSING "${weft_weft_MISSING}")
if(weft_wants_mpi)
  find_package(MPI 3 QUIET COMPONENTS CXX)
endif()
if(NOT weft_wants_mpi OR NOT MPI_CXX_FOUND)
  list(APPEND weft_mpi_MISSING "MPI 3 or later (Debian: libopenmpi-dev)")
endif()

set(weft_cuda_MISSING "${weft_weft_MISSING}")
if(weft_wants_cuda)
  find_package(CUDAToolkit 12.3 QUIET)
endif()
if(NOT weft_wants_cuda OR NOT CUDAToolkit_FOUND)
  list(APPEND weft_cuda_MISSING "the CUDA Toolkit 12.3 or later")
endif()
set(weft_nccl_MISSING "${weft_cuda_MISSING}")
if(NOT weft_nccl_MISSING)
  weft_detail_find_c_library(nccl nccl nccl "NCCL" ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})
endif()

foreach(weft_component weft native io llm compiled mpi cuda nccl)
  list(JOIN weft_${weft_component}_MISSING " and " weft_${weft_component}_MISSING)
endforeach()
