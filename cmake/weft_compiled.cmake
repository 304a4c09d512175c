# weft::compiled is weft::llm with the models, kernels, tokenizers and file formats compiled once, in the project that
# links it. Like weft::native it is not exported, because nothing is compiled before then.
#
# weft's code must be compiled with the flags of the target that it ends up in. Most targets have only their project's,
# with or without weft::native, and share the objects of weft_compiled_plain or weft_compiled_native. One whose property
# WEFT_OWN_FLAGS is true compiles the sources itself. Only what some target takes is built.

if(TARGET weft::compiled)
  return()
endif()

# Sets `out` to the targets that `target` links, directly or not, less weft's.
function(weft_detail_linked_targets out target)
  get_property(waiting TARGET ${target} PROPERTY LINK_LIBRARIES)
  set(found "")
  while(NOT "${waiting}" STREQUAL "")
    list(POP_FRONT waiting library)
    string(REGEX REPLACE "^[$]<BUILD_INTERFACE:(.*)>$" "\\1" library "${library}")
    if(TARGET "${library}" AND NOT library MATCHES "^weft::" AND NOT library IN_LIST found)
      list(APPEND found ${library})
      get_property(further TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
      list(APPEND waiting ${further})
    endif()
  endwhile()
  set(${out} ${found} PARENT_SCOPE)
endfunction()

# Sets `out` to the flags of a target that can change its code.
function(weft_detail_code_flags out target)
  get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
  get_directory_property(folder_flags DIRECTORY "${folder}" DEFINITION CMAKE_CXX_FLAGS)
  get_property(old_style TARGET ${target} PROPERTY COMPILE_FLAGS)
  get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
  get_property(definitions TARGET ${target} PROPERTY COMPILE_DEFINITIONS)
  weft_detail_linked_targets(libraries ${target})
  foreach(library IN LISTS libraries)
    get_property(inherited TARGET ${library} PROPERTY INTERFACE_COMPILE_OPTIONS)
    list(APPEND options ${inherited})
    get_property(inherited TARGET ${library} PROPERTY INTERFACE_COMPILE_DEFINITIONS)
    list(APPEND definitions ${inherited})
  endforeach()
  list(FILTER definitions INCLUDE REGEX "^(_|WEFT_NO_|XSIMD_|JSON_)")  # such as _GLIBCXX_DEBUG
  string(REGEX REPLACE "[ :,>]" ";" flags "${folder_flags};${old_style};${options}")
  list(FILTER flags INCLUDE REGEX "^-(m|f|O|std|D_)")
  list(REMOVE_ITEM flags -fno-semantic-interposition)
  set(${out} "${flags};${definitions}" PARENT_SCOPE)
endfunction()

# Gives WEFT_OWN_FLAGS to each target in or below `folder` that the project has not given it to.
function(weft_detail_find_own_flags folder)
  weft_detail_code_flags(shared weft_compiled_plain)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(is_set TARGET ${target} PROPERTY WEFT_OWN_FLAGS SET)
    weft_detail_code_flags(own ${target})
    if(NOT is_set AND NOT "${own}" STREQUAL "${shared}")
      set_property(TARGET ${target} PROPERTY WEFT_OWN_FLAGS ON)
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(below IN LISTS folders)
    weft_detail_find_own_flags("${below}")
  endforeach()
endfunction()

function(weft_detail_add_compiled)
  add_library(weft::compiled INTERFACE IMPORTED ${weft_target_scope})
  set_target_properties(weft::compiled PROPERTIES
    INTERFACE_LINK_LIBRARIES weft::llm INTERFACE_COMPILE_DEFINITIONS WEFT_COMPILED)
  if(weft_llm_MISSING)
    return()
  endif()

  set(sources kernels models text families files)
  list(TRANSFORM sources REPLACE ".+" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/compiled/\\0.cpp")
  if(NOT TARGET weft_compiled_plain)
    foreach(objects weft_compiled_plain weft_compiled_native)
      add_library(${objects} OBJECT EXCLUDE_FROM_ALL ${sources})
      target_link_libraries(${objects} PRIVATE weft::llm $<$<STREQUAL:${objects},weft_compiled_native>:weft::native>)
      target_compile_definitions(${objects} PRIVATE WEFT_COMPILED)
      # A shared library may take them, at no cost to a program.
      set_target_properties(${objects} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
      target_compile_options(${objects} PRIVATE -fno-semantic-interposition)
    endforeach()
    cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL weft_detail_find_own_flags "${CMAKE_SOURCE_DIR}")
  endif()

  set(own "$<BOOL:$<TARGET_PROPERTY:WEFT_OWN_FLAGS>>")
  # An object library cannot pass on another's objects.
  set(shared "$<NOT:$<OR:${own},$<STREQUAL:$<TARGET_PROPERTY:TYPE>,OBJECT_LIBRARY>>>")
  set(native "$<BOOL:$<TARGET_PROPERTY:WEFT_LINKS_NATIVE>>")
  list(TRANSFORM sources REPLACE ".+" "$<${own}:\\0>")
  list(APPEND sources "$<${shared}:$<TARGET_OBJECTS:weft_compiled_$<IF:${native},native,plain>>>")
  # A portable program takes nothing itself, since each of its sets has a copy.
  list(TRANSFORM sources REPLACE ".+" "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:WEFT_HAS_SETS>>>:\\0>")
  set_property(TARGET weft::compiled PROPERTY INTERFACE_SOURCES ${sources})
endfunction()

weft_detail_add_compiled()
