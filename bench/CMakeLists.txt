# Each NAME.cpp here is bench-NAME.

find_package(Eigen3 CONFIG REQUIRED)
add_custom_target(benchmarks)
if(NOT WEFT_OPTIMISE_ALL)
  add_compile_options(-O0)
endif()
weft_add_program_per_file(*.cpp bench- LINK weft::io Eigen3::Eigen ${CMAKE_DL_LIBS} GROUP benchmarks)
target_link_libraries(bench-kernels PRIVATE weft::compiled)  # which has every dtype's kernels

# A loop of two cycles takes a third if it straddles a fetch boundary, which would hit either side by chance.
set_property(SOURCE small_tensors.cpp APPEND PROPERTY COMPILE_OPTIONS -falign-loops=64)
