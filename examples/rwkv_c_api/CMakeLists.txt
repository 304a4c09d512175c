# librwkv.so goes beside the programs, in bin/, where rwkv.cpp's Python wrapper looks for it.

add_library(rwkv SHARED rwkv.cpp)
target_include_directories(rwkv INTERFACE .)
target_compile_options(rwkv PRIVATE ${weft_own_flags})
target_link_libraries(rwkv PRIVATE weft::io $<$<BOOL:${WEFT_NATIVE}>:weft::native>)
if(NOT WEFT_OPTIMISE_ALL)
  target_compile_options(rwkv PRIVATE ${weft_light_optimisation})  # the tests run it on tiny models
endif()

# Hidden visibility leaves the standard library's templates exported, so a version script hides those.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(rwkv PRIVATE "LINKER:--version-script=${exports}")
set_target_properties(rwkv PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(examples rwkv)
