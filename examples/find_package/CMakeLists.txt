# A project that uses an installed weft:
#   cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(app LANGUAGES CXX)

find_package(weft REQUIRED)  # for language models, add COMPONENTS llm and link weft::llm

add_executable(app main.cpp)
target_link_libraries(app PRIVATE weft::weft weft::native)
