# weft::native is weft::weft for the CPU that compiles it. It is not exported, because its flag depends on where the
# package is used, not on where it was installed.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(weft_native_flag -march=native)
else()
  set(weft_native_flag -mcpu=native)
endif()

get_target_property(weft_is_imported weft::weft IMPORTED)
if(weft_is_imported)
  set(weft_target_scope "")
else()
  set(weft_target_scope GLOBAL)  # seen from the project that added weft's folder
endif()

if(NOT TARGET weft::native)
  add_library(weft::native INTERFACE IMPORTED ${weft_target_scope})
  set_target_properties(weft::native PROPERTIES
    COMPATIBLE_INTERFACE_BOOL WEFT_LINKS_NATIVE INTERFACE_WEFT_LINKS_NATIVE ON  # for weft::compiled to read
    INTERFACE_LINK_LIBRARIES weft::weft
    INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=>$<$<COMPILE_LANGUAGE:CXX,CUDA>:${weft_native_flag}>")
endif()
