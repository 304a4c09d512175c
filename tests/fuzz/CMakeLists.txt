# The libFuzzer program that ./dev fuzz runs. It needs Clang, and flags that turn on AddressSanitizer.

weft_add_program(fuzzer SOURCES $<TARGET_OBJECTS:test_models> targets.cpp main.cpp LINK weft::llm test_support)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer -Wl,--wrap=mmap,--wrap=munmap)
target_compile_options(test_models PRIVATE -fsanitize=fuzzer-no-link)
# The models' object is linked first, and has optimised copies of most of the parsers.
set_source_files_properties(targets.cpp PROPERTIES COMPILE_OPTIONS "-O0;-fsanitize=fuzzer-no-link")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=undefined")
