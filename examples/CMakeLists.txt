# cli/ is the weft program, and each NAME.cpp here is example-NAME. find_package/ is a project of its own.

add_custom_target(examples)
weft_add_program_per_file(*.cpp example- LINK weft::llm GROUP examples)

# open_model is compiled once, for the examples, weft, tests-llm and the Python module.
add_library(weft_models OBJECT models/models.cpp)
set_target_properties(weft_models PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(weft_models PRIVATE ${weft_own_flags} -fno-semantic-interposition)
target_link_libraries(weft_models PRIVATE weft::llm $<$<BOOL:${WEFT_NATIVE}>:weft::native>)
set_property(SOURCE chat.cpp cli/model.cpp APPEND PROPERTY COMPILE_OPTIONS
  -include ${CMAKE_CURRENT_SOURCE_DIR}/models/models.hpp)
target_sources(example-chat PRIVATE $<TARGET_OBJECTS:weft_models>)

# weft_models is linked first, so its optimised kernels are still the ones that run. Two examples have their own too.
if(NOT WEFT_OPTIMISE_ALL)
  set_property(SOURCE chat.cpp static_llama.cpp static_rwkv.cpp tensors.cpp APPEND PROPERTY COMPILE_OPTIONS -O0)
  set_property(SOURCE custom_dtype.cpp gpt2.cpp APPEND PROPERTY COMPILE_OPTIONS ${weft_light_optimisation})
  foreach(name static_llama custom_dtype gpt2)
    target_sources(example-${name} PRIVATE $<TARGET_OBJECTS:weft_models>)
  endforeach()
endif()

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
