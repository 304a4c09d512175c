# A project that needs only xsimd and MPI.
cmake_minimum_required(VERSION 3.22)
project(mpi_consumer LANGUAGES CXX)

find_package(weft REQUIRED COMPONENTS mpi)
add_executable(uses_mpi uses_mpi.cpp)
target_compile_options(uses_mpi PRIVATE -Wall -Wextra -Werror)
target_link_libraries(uses_mpi PRIVATE weft::mpi)
