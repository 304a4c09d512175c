# The programs that the stage `portable` runs on emulated CPUs. weft comes from the checkout WEFT, or is installed.
cmake_minimum_required(VERSION 3.22)
project(portable LANGUAGES CXX)

if(WEFT)
  add_subdirectory("${WEFT}" weft)
else()
  find_package(weft REQUIRED)
endif()
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)

weft_add_portable_executable(kernels kernels.cpp SETS ${KERNEL_SETS})

# The linker keeps the first copy that it meets of an inline function, so both orders are built.
set(sources lifetime.cpp lifetime_early.cpp)
weft_add_portable_executable(oldest_first ${sources})
weft_add_portable_executable(newest_first ${sources} SETS avx512_vnni avx2 portable)
weft_add_portable_executable(only_avx2 ${sources} SETS avx2)

add_executable(ordinary lifetime_early.cpp lifetime.cpp)
target_compile_options(ordinary PRIVATE -march=haswell -mavx2 -mbmi2)

add_executable(own_dispatch own_dispatch.cpp own_dispatch_avx2.cpp)
set_source_files_properties(own_dispatch_avx2.cpp PROPERTIES
  COMPILE_OPTIONS -march=haswell COMPILE_DEFINITIONS WEFT_NO_STARTUP_CHECK)
target_link_libraries(own_dispatch PRIVATE weft::weft)

add_executable(exchange exchange.cpp exchange_native.cpp)
set_source_files_properties(exchange_native.cpp PROPERTIES COMPILE_OPTIONS -march=native)
target_link_libraries(exchange PRIVATE weft::weft)

# Settings that are given after a target is made, its own and a library's, must reach every set.
add_library(settings INTERFACE)
target_compile_definitions(settings INTERFACE LIBRARY_SETTING)
foreach(program oldest_first newest_first only_avx2 ordinary)
  target_link_libraries(${program} PRIVATE weft::weft settings)
  target_compile_definitions(${program} PRIVATE TARGET_SETTING)
endforeach()

target_compile_options(newest_first PRIVATE -ffunction-sections -fdata-sections)
target_link_options(newest_first PRIVATE LINKER:--gc-sections)
