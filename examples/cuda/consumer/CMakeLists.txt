cmake_minimum_required(VERSION 3.25)
project(cuda_consumer LANGUAGES CXX CUDA)

find_package(weft REQUIRED COMPONENTS cuda)
add_executable(on_gpu main.cpp)
set_source_files_properties(main.cpp PROPERTIES LANGUAGE CUDA)  # or name the file main.cu
target_link_libraries(on_gpu PRIVATE weft::cuda)
