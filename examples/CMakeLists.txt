# cli/ is the weft program, and each NAME.cpp here is example-NAME. find_package/ is a project of its own.

add_custom_target(examples)
weft_add_program_per_file(*.cpp example- LINK weft::llm GROUP examples)

# open_model is compiled once, for example-chat, weft, tests-llm and the Python module.
add_library(weft_models OBJECT models/models.cpp)
set_target_properties(weft_models PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(weft_models PRIVATE ${weft_own_flags} -fno-semantic-interposition)
target_link_libraries(weft_models PRIVATE weft::llm $<$<BOOL:${WEFT_NATIVE}>:weft::native>)
set_property(SOURCE chat.cpp cli/model.cpp APPEND PROPERTY COMPILE_OPTIONS
  -include ${CMAKE_CURRENT_SOURCE_DIR}/models/models.hpp)
target_sources(example-chat PRIVATE $<TARGET_OBJECTS:weft_models>)

add_subdirectory(cifar)
add_subdirectory(cuda)
add_subdirectory(rwkv_c_api)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
if(cli_sources)
  find_package(CLI11 CONFIG REQUIRED)
  weft_add_program(weft SOURCES ${cli_sources} $<TARGET_OBJECTS:weft_models> LINK weft::llm CLI11::CLI11 ${CMAKE_DL_LIBS}
    GROUP examples)
  # These are mostly flags, JSON and reports. The kernels and encoders that they call are weft_models'.
  set_property(SOURCE cli/main.cpp cli/commands.cpp APPEND PROPERTY COMPILE_OPTIONS -O1)
  if(NOT weft_mpi_MISSING)
    target_link_libraries(weft PRIVATE weft::mpi)
    set_property(SOURCE cli/ranks.cpp APPEND PROPERTY COMPILE_DEFINITIONS WEFT_CLI_MPI)
  endif()
  if(WEFT_INSTALL)
    install(TARGETS weft COMPONENT program OPTIONAL)
  endif()
endif()
