# The libFuzzer program that ./dev fuzz runs. It needs Clang, and flags that turn on AddressSanitizer.

weft_add_program(fuzzer SOURCES targets.cpp constraints.cpp replies.cpp main.cpp LINK weft::compiled test_support)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer -Wl,--wrap=mmap,--wrap=munmap)
set(coverage -fsanitize=fuzzer-no-link -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/uncounted.txt)
if(NOT WEFT_OPTIMISED_PARTS)  # a run of a few hundred inputs gains less from it than it would cost
  target_compile_options(${weft_compiled_objects} PRIVATE ${coverage})
endif()
set_source_files_properties(targets.cpp constraints.cpp replies.cpp PROPERTIES COMPILE_OPTIONS "-O0;${coverage}")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=undefined")
