/* Moves one instruction set's initialisers and finalisers out of the loader's sight, into two lists that end in a null
   pointer. weft_portable_main.cpp runs those of the set that it picks. */
ASSERT(DEFINED(main), "weft_add_portable_executable: one of the sources must define main")
SECTIONS {
  .data.rel.ro.weft_lists 0 : ALIGN(8) {
    weft_init = .;
    KEEP(*(.preinit_array)) KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*))) KEEP(*(.init_array)) QUAD(0)
    weft_fini = .;
    KEEP(*(SORT_BY_INIT_PRIORITY(.fini_array.*))) KEEP(*(.fini_array)) QUAD(0)
  }
}
