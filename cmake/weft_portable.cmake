# weft_add_portable_executable(NAME source... [SETS set...]) is add_executable for a program that runs on every x86-64
# CPU. It compiles the sources once for each instruction set, and the program picks one as it starts. The target links
# weft::weft, and takes libraries, definitions, options and include folders in the usual way.
function(weft_add_portable_executable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" SETS)

  if(NOT arg_SETS)
    set(arg_SETS portable avx2 avx2_vnni avx512 avx512_vnni)
  endif()
  list(REMOVE_DUPLICATES arg_SETS)
  foreach(set IN LISTS arg_SETS)
    weft_detail_instruction_set_flags(flags_${set} ${set})
  endforeach()

  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    add_executable(${name} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/weft_portable_main.cpp")
    set_property(TARGET ${name} PROPERTY WEFT_HAS_SETS ON)  # for weft::compiled to read
    foreach(set IN LISTS arg_SETS)
      weft_detail_compile_set(${name} ${set} "${flags_${set}}" "${arg_UNPARSED_ARGUMENTS}")
      weft_detail_isolate_set(${name} ${set})
    endforeach()
  else()
    add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  endif()
  set_property(TARGET ${name} APPEND PROPERTY LINK_LIBRARIES weft::weft)  # leaves either signature open to the caller
endfunction()

# Sets the variable `out` to the compiler flags of an x86-64 instruction set.
function(weft_detail_instruction_set_flags out set)
  # include/weft/cpu/cpu_features.hpp lists the features that match these flags.
  set(flags_portable "")
  set(flags_avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2)
  set(flags_avx2_vnni ${flags_avx2} -mavxvnni)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512cd -mavx512bw -mavx512vl)
  set(flags_avx512_vnni ${flags_avx512} -mavx512vnni)
  set(known_sets portable avx2 avx2_vnni avx512 avx512_vnni)
  if(NOT set IN_LIST known_sets)
    list(JOIN known_sets ", " choices)
    message(FATAL_ERROR "weft: there is no instruction set ${set}; choose from ${choices}")
  endif()
  set(${out} "${flags_${set}}" PARENT_SCOPE)
endfunction()

# The object library PROGRAM.SET: the sources, compiled with the program's settings and the set's flags.
function(weft_detail_compile_set program set flags sources)
  set(objects ${program}.${set})
  add_library(${objects} OBJECT ${sources})
  foreach(property COMPILE_DEFINITIONS COMPILE_FEATURES COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_LIBRARIES)
    set_property(TARGET ${objects} PROPERTY ${property}
      "$<TARGET_GENEX_EVAL:${program},$<TARGET_PROPERTY:${program},${property}>>")
  endforeach()
  # objcopy can make neither link-time bytecode nor GCC's unique symbols local.
  set_property(TARGET ${objects} PROPERTY INTERPROCEDURAL_OPTIMIZATION OFF)
  set_property(TARGET ${objects} PROPERTY WEFT_OWN_FLAGS ON)
  target_compile_options(${objects} PRIVATE ${flags} -fno-lto $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
endfunction()

# Links a set's objects into one, which shows the program only the three symbols that weft_portable_main.cpp declares.
# With its COMDAT groups dissolved and its symbols local, no inline function of one set can stand in for another's.
function(weft_detail_isolate_set program set)
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-prog-name=ld.bfd
    OUTPUT_VARIABLE gnu_ld OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_program(WEFT_GNU_LD NAMES "${gnu_ld}" ld.bfd REQUIRED DOC "GNU ld, for weft_add_portable_executable")
  mark_as_advanced(WEFT_GNU_LD)

  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/weft_portable.ld")
  set(objects $<TARGET_OBJECTS:${program}.${set}>)
  set(isolated "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${program}.${set}.$<CONFIG>.o")
  add_custom_command(OUTPUT "${isolated}"
    COMMAND "${WEFT_GNU_LD}" -r --force-group-allocation -T "${script}" -o "${isolated}.joined" ${objects}
    # Two steps, because GNU's objcopy would choose symbols by their new names, and LLVM's by their old ones.
    COMMAND "${CMAKE_OBJCOPY}" -G main -G weft_init -G weft_fini "${isolated}.joined"
    COMMAND "${CMAKE_OBJCOPY}" --redefine-sym main=weft_main_${set} --redefine-sym weft_init=weft_init_${set}
            --redefine-sym weft_fini=weft_fini_${set} "${isolated}.joined" "${isolated}"
    COMMAND "${CMAKE_COMMAND}" -E rm "${isolated}.joined"
    DEPENDS ${program}.${set} ${objects} "${script}"
    COMMENT "Isolating the ${set} code of ${program}"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(${program} PRIVATE "${isolated}")
endfunction()
