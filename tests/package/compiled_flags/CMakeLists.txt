# Programs that link weft::compiled with different flags. check.cmake reads how they would be built.
cmake_minimum_required(VERSION 3.22)
project(compiled_flags LANGUAGES CXX)

find_package(weft REQUIRED COMPONENTS compiled)

foreach(program plain native warned own inherited through_a_library)
  add_executable(${program} ../consumer/runs_model.cpp)
  target_link_libraries(${program} PRIVATE weft::compiled)
endforeach()
target_link_libraries(native PRIVATE weft::native)
target_compile_options(warned PRIVATE -Wall -Wno-format -Wmissing-field-initializers)
target_compile_options(own PRIVATE -fsanitize=address)

add_library(settings INTERFACE)
target_compile_definitions(settings INTERFACE _GLIBCXX_DEBUG)
target_link_libraries(inherited PRIVATE settings)

add_library(fast INTERFACE)
target_link_libraries(fast INTERFACE weft::native)
target_link_libraries(through_a_library PRIVATE fast)

weft_add_portable_executable(portable ../consumer/runs_model.cpp SETS portable avx2)
target_link_libraries(portable PRIVATE weft::compiled)
