# cli/ is the weft program, and each NAME.cpp here is example-NAME. find_package/ is a project of its own.

add_custom_target(examples)
weft_add_program_per_file(*.cpp example- LINK weft::llm GROUP examples)

add_subdirectory(cifar)
add_subdirectory(rwkv_c_api)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
if(cli_sources)
  find_package(CLI11 CONFIG REQUIRED)
  weft_add_program(weft SOURCES ${cli_sources} LINK weft::llm CLI11::CLI11 GROUP examples)
  if(NOT weft_mpi_MISSING)
    target_link_libraries(weft PRIVATE weft::mpi)
    set_property(SOURCE cli/ranks.cpp APPEND PROPERTY COMPILE_DEFINITIONS WEFT_CLI_MPI)
  endif()
  if(WEFT_INSTALL)
    install(TARGETS weft COMPONENT program OPTIONAL)
  endif()
endif()
