# Installs the headers and a CMake package. Both are the same on every architecture, and can be moved.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/weft)

write_basic_package_version_file(weftConfigVersion.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(DIRECTORY include/weft TYPE INCLUDE)
install(DIRECTORY cmake/compiled DESTINATION ${package_dir})
install(FILES LICENSE CHANGELOG.md TYPE DOC)
install(TARGETS weft_weft weft_io weft_llm weft_mpi weft_cuda weft_nccl EXPORT weftTargets)
install(EXPORT weftTargets NAMESPACE weft:: DESTINATION ${package_dir})
install(
  FILES cmake/weftConfig.cmake cmake/weft_dependencies.cmake cmake/weft_native.cmake cmake/weft_compiled.cmake
        cmake/weft_portable.cmake cmake/weft_portable.ld cmake/weft_portable_main.cpp
        ${PROJECT_BINARY_DIR}/weftConfigVersion.cmake
  DESTINATION ${package_dir})

# cpack puts those in weft-VERSION.tar.gz. The weft program is built for one machine, so it is left out.
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME weft-${PROJECT_VERSION})
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};weft;Unspecified;/")
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/[.]git/;^${PROJECT_SOURCE_DIR}/build[^/]*/;_cache/;/__pycache__/")
  include(CPack)
endif()
