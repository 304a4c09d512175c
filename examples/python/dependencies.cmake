# Finds what the package needs, and names all that is missing in one message.

# An archive is linked into the module if it can be, so that the wheel needs no such library at run time.
function(prefer_archive name library)
  find_library(WEFT_${name}_ARCHIVE lib${library}.a)
  if(WEFT_${name}_ARCHIVE AND NOT DEFINED WEFT_${name}_LIBRARY)
    execute_process(RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET
      COMMAND "${CMAKE_CXX_COMPILER}" -shared -o "${CMAKE_CURRENT_BINARY_DIR}/archive_test.so"
              "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
              -Wl,--whole-archive "${WEFT_${name}_ARCHIVE}" -Wl,--no-whole-archive)
    if(NOT failed)
      set(WEFT_${name}_LIBRARY "${WEFT_${name}_ARCHIVE}" CACHE FILEPATH "The ${name} library")
    endif()
  endif()
endfunction()
prefer_archive(pcre2 pcre2-8)
prefer_archive(utf8proc utf8proc)

include(../../cmake/weft_dependencies.cmake)
set(missing ${weft_llm_MISSING})
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  list(APPEND missing "the headers of Python 3.11 or later (Debian: python3-dev)")
endif()
if(missing)
  list(JOIN missing " and " missing)
  message(FATAL_ERROR "Building weft's Python package needs ${missing}.")
endif()
find_package(nanobind CONFIG REQUIRED)
