# cli/ is the weft program, and each NAME.cpp here is example-NAME. find_package/ is a project of its own.

add_custom_target(examples)
weft_add_program_per_file(*.cpp example- LINK weft::compiled GROUP examples)

# Two examples have kernels of their own, which the tests run on real models.
if(NOT WEFT_OPTIMISE_ALL)
  set_property(SOURCE chat.cpp mamba.cpp search.cpp static_llama.cpp static_rwkv.cpp tensors.cpp tools.cpp
               APPEND PROPERTY COMPILE_OPTIONS -O0)
  set_property(SOURCE custom_dtype.cpp gpt2.cpp APPEND PROPERTY COMPILE_OPTIONS ${weft_light_optimisation})
endif()

add_subdirectory(cifar)
add_subdirectory(cuda)
add_subdirectory(rwkv_c_api)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.cpp)
if(cli_sources)
  find_package(CLI11 CONFIG REQUIRED)
  weft_add_program(weft SOURCES ${cli_sources} LINK weft::compiled CLI11::CLI11 ${CMAKE_DL_LIBS} GROUP examples)
  # These are mostly flags, JSON and reports. The kernels and encoders that they call are weft::compiled's.
  set_property(SOURCE cli/commands.cpp APPEND PROPERTY COMPILE_OPTIONS -O1)
  set_property(SOURCE cli/terminal/line_editor.cpp cli/main.cpp cli/model.cpp APPEND PROPERTY COMPILE_OPTIONS -O0)
  if(NOT weft_mpi_MISSING)
    target_link_libraries(weft PRIVATE weft::mpi)
    set_property(SOURCE cli/ranks.cpp APPEND PROPERTY COMPILE_DEFINITIONS WEFT_CLI_MPI)
  endif()
  option(WEFT_LIBEDIT "Look for libedit, with which weft chat edits lines" ON)
  if(WEFT_LIBEDIT)
    weft_detail_find_c_library(libedit histedit edit "libedit (Debian: libedit-dev)")
  endif()
  if(TARGET weft::detail::histedit)
    target_link_libraries(weft PRIVATE weft::detail::histedit)
    set_property(SOURCE cli/terminal/line_editor.cpp APPEND PROPERTY COMPILE_DEFINITIONS WEFT_CLI_LIBEDIT)
  else()
    message(STATUS "weft chat is built without libedit (Debian: libedit-dev), so it has no history or pasting")
  endif()
  if(WEFT_INSTALL)
    install(TARGETS weft COMPONENT program OPTIONAL)
  endif()
endif()
