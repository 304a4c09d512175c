# A project that gets weft in the WAY that run.cmake names, and uses every target.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(WAY STREQUAL "find_package")
  find_package(weft ${VERSION} REQUIRED)
  find_package(weft REQUIRED COMPONENTS io llm native)  # a second call must do no harm
elseif(WAY STREQUAL "add_subdirectory")
  add_subdirectory("${WEFT}" weft)
else()
  include(FetchContent)
  FetchContent_Declare(weft URL "${WEFT}")
  FetchContent_MakeAvailable(weft)
endif()

if(CMAKE_BUILD_TYPE OR TARGET tests-core OR TARGET examples)
  message(FATAL_ERROR "weft changed the build type, or added its own programs")
endif()
add_compile_options(-Wall -Wextra -Werror)

add_executable(uses_weft uses_weft.cpp)
target_link_libraries(uses_weft PRIVATE weft::weft)

add_executable(uses_llm uses_llm.cpp)
target_link_libraries(uses_llm PRIVATE weft::io weft::llm weft::native)
